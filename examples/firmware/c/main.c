// Reads a handwritten seven on a Cortex-M4.

#include <digits.h>

#include "board.h"

static digits_arena arena;

static const char picture[] =
    " ###### "
    "     ## "
    "    ##  "
    "  ##### "
    "   ##   "
    "   ##   "
    "  ##    "
    "  ##    ";

int main(void) {
  float *pixels = digits_input_pixels(&arena);
  for (int at = 0; at < DIGITS_INPUT_PIXELS_LEN; at++) {
    pixels[at] = picture[at] == '#' ? 16 : 0;
  }
  if (digits_run(&arena) != 0) {
    return 1;
  }
  char digit[] = {(char)('0' + *digits_output_digit(&arena)), '\n', 0};
  print("the digit is ");
  print(digit);
  return 0;
}
