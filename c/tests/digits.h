// What the tests share: their assertions, and the digit classifier's input.

#include <popfit.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition)                                                                        \
  do {                                                                                           \
    if (!(condition)) {                                                                          \
      fprintf(stderr, "%s:%d: %s; %s\n", __FILE__, __LINE__, #condition, popfit_last_error()); \
      exit(1);                                                                                   \
    }                                                                                            \
  } while (0)
#define OK(call) EXPECT((call) == POPFIT_OK)
#define REFUSED(call, status, cause) EXPECT((call) == (status) && strstr(popfit_last_error(), (cause)))

// So many upright strokes, each of which is a one.
static popfit_tensor strokes(size_t count) {
  static float pixels[16 * 64];
  for (size_t pixel = 0; pixel < count * 64; pixel++) {
    pixels[pixel] = pixel % 8 == 3 || pixel % 8 == 4 ? 16 : 0;
  }
  return (popfit_tensor){POPFIT_F32, 3, {count, 8, 8}, pixels, count * 64 * sizeof *pixels};
}

static void expect_ones(popfit_instance *instance, size_t count) {
  popfit_tensor input = strokes(count), output;
  int64_t digits[16];
  OK(popfit_set_input(instance, "pixels", &input));
  OK(popfit_run(instance));
  OK(popfit_get_output(instance, "digit", &output));
  EXPECT(output.element_type == POPFIT_I64 && output.rank == 1 && output.shape[0] == count);
  OK(popfit_copy_output(instance, "digit", digits, output.bytes));
  EXPECT(memcmp(digits, output.data, output.bytes) == 0 && digits[0] == 1 && digits[count - 1] == 1);
}

// Frees the program first, which its instance must survive.
static void expect_ones_and_free(popfit_program *program, size_t count) {
  popfit_info info;
  popfit_instance *instance;
  OK(popfit_program_info(program, &info));
  void *arena = malloc(info.arena_bytes);
  OK(popfit_instance_new(program, arena, info.arena_bytes, 0, &instance));
  popfit_program_free(program);
  expect_ones(instance, count);
  popfit_instance_free(instance);
  free(arena);
}

static char *read_file(const char *path, size_t *bytes) {
  FILE *file = fopen(path, "rb");
  EXPECT(file && fseek(file, 0, SEEK_END) == 0);
  *bytes = (size_t)ftell(file);
  rewind(file);
  char *data = malloc(*bytes);
  EXPECT(fread(data, 1, *bytes, file) == *bytes);
  fclose(file);
  return data;
}
