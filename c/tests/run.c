// The runtime's part of the interface: run DIGITS.popfit

#include "digits.h"

// GCC has no header for this part of AddressSanitizer.
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t), void (*)(const volatile void *));

static _Thread_local size_t allocations;

static void count_allocation(const volatile void *block, size_t bytes) { (void)block, (void)bytes, allocations++; }

static void ignore_free(const volatile void *block) { (void)block; }

static void loading(const char *path) {
  popfit_program *program;
  REFUSED(popfit_load("missing.popfit", NULL, &program), POPFIT_BAD_FILE, "missing.popfit");
  REFUSED(popfit_load(path, "other", &program), POPFIT_BAD_ARGUMENT, "no entry point");
  REFUSED(popfit_load(path, NULL, NULL), POPFIT_BAD_ARGUMENT, "null");

  size_t bytes;
  char *data = read_file(path, &bytes), *shifted = malloc(bytes + 1);
  OK(popfit_load_memory(data, bytes, "main", &program));
  expect_ones_and_free(program, 2);
  OK(popfit_load_memory(memcpy(shifted + 1, data, bytes), bytes, NULL, &program));
  expect_ones_and_free(program, 2);
  REFUSED(popfit_load_memory(NULL, bytes, NULL, &program), POPFIT_BAD_ARGUMENT, "null");
  EXPECT(popfit_load_memory(data, bytes - 1, NULL, &program) == POPFIT_BAD_FILE);
  data[100] ^= 1;
  REFUSED(popfit_load_memory(data, bytes, NULL, &program), POPFIT_BAD_FILE, "damaged");
  free(data);
  free(shifted);
}

static void wrong_calls(popfit_instance *instance, char *arena) {
  popfit_tensor value = strokes(1), output;
  int64_t digit;
  REFUSED(popfit_run(NULL), POPFIT_BAD_ARGUMENT, "null");
  REFUSED(popfit_run(instance), POPFIT_BAD_ORDER, "pixels");
  REFUSED(popfit_get_output(instance, "digit", &output), POPFIT_BAD_ORDER, "no outputs");
  REFUSED(popfit_set_input(instance, "pixel", &value), POPFIT_BAD_ARGUMENT, "pixels");
  REFUSED(popfit_set_input(instance, NULL, &value), POPFIT_BAD_ARGUMENT, "null");
  REFUSED(popfit_set_input(instance, "pixels", NULL), POPFIT_BAD_ARGUMENT, "null");
  value.bytes--;
  REFUSED(popfit_set_input(instance, "pixels", &value), POPFIT_BAD_ARGUMENT, "256 bytes");
  value = strokes(1), value.element_type = POPFIT_I32;
  REFUSED(popfit_set_input(instance, "pixels", &value), POPFIT_BAD_ARGUMENT, "f32");
  value = strokes(1), value.rank = 1000;
  REFUSED(popfit_set_input(instance, "pixels", &value), POPFIT_BAD_ARGUMENT, "pixels");
  value = strokes(1), value.data = arena;
  REFUSED(popfit_set_input(instance, "pixels", &value), POPFIT_BAD_ARGUMENT, "arena");
  value = strokes(9);
  REFUSED(popfit_set_input(instance, "pixels", &value), POPFIT_BAD_ARGUMENT, "pixels");

  expect_ones(instance, 1);
  REFUSED(popfit_copy_output(instance, "digit", &digit, 4), POPFIT_BAD_ARGUMENT, "8 bytes");
  REFUSED(popfit_copy_output(instance, "digit", NULL, 8), POPFIT_BAD_ARGUMENT, "null");
  REFUSED(popfit_run(instance), POPFIT_BAD_ORDER, "before every run");
}

int main(int argc, char **argv) {
  EXPECT(argc == 2 && __sanitizer_install_malloc_and_free_hooks(count_allocation, ignore_free));
  loading(argv[1]);

  popfit_program *program;
  popfit_info info;
  popfit_port port;
  OK(popfit_load(argv[1], NULL, &program));
  OK(popfit_program_info(program, &info));
  OK(popfit_program_input(program, 0, &port));
  EXPECT(info.inputs == 1 && info.outputs == 2 && strcmp(port.name, "pixels") == 0);
  EXPECT(port.rank == 3 && port.min_shape[0] == 1 && port.max_shape[0] == 8 && port.max_bytes == 8 * 256);
  REFUSED(popfit_program_output(program, 2, &port), POPFIT_BAD_ARGUMENT, "no output 2");

  char *arena = malloc(info.arena_bytes + 1);
  popfit_instance *instance;
  REFUSED(popfit_instance_new(program, arena, info.arena_bytes - 1, 0, &instance), POPFIT_BAD_ARGUMENT, "arena");
  REFUSED(popfit_instance_new(program, arena + 1, info.arena_bytes, 0, &instance), POPFIT_BAD_ARGUMENT, "arena");
  REFUSED(popfit_instance_new(program, NULL, info.arena_bytes, 0, &instance), POPFIT_BAD_ARGUMENT, "null");
  OK(popfit_instance_new(program, arena, info.arena_bytes, 0, &instance));

  size_t before = allocations;
  for (size_t count = 1; count <= 8; count++) {
    expect_ones(instance, count);
  }
  EXPECT(before > 0 && allocations == before);
  popfit_instance_free(instance);

  OK(popfit_instance_new(program, arena, info.arena_bytes, 1, &instance));
  wrong_calls(instance, arena);
  popfit_instance_free(instance);
  popfit_instance_free(NULL);
  popfit_program_free(program);
  popfit_program_free(NULL);
  free(arena);
  return 0;
}
