// The least that a program needs on qemu's Cortex-M4. On a real chip, the vendor's start-up code and a UART take its place.

// Prints on the machine that runs qemu.
void print(const char *text);
