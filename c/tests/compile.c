// The compiler's part of the interface: compile MODEL.onnx OUT.popfit

#include "digits.h"

int main(int argc, char **argv) {
  EXPECT(argc == 3);
  const char *model = argv[1], *out = argv[2];
  popfit_options *options;
  popfit_program *program;
  REFUSED(popfit_compile(model, NULL, &program), POPFIT_BAD_ARGUMENT, "batch");
  EXPECT(program == NULL);
  REFUSED(popfit_compile("missing.onnx", NULL, &program), POPFIT_BAD_FILE, "missing.onnx");
  REFUSED(popfit_compile(NULL, NULL, &program), POPFIT_BAD_ARGUMENT, "null");
  REFUSED(popfit_compile_memory("text", 4, NULL, &program), POPFIT_BAD_FILE, "ONNX");

  OK(popfit_options_new(&options));
  REFUSED(popfit_options_set(options, "colour", "red"), POPFIT_BAD_ARGUMENT, "colour");
  REFUSED(popfit_options_set(options, "budget", "much"), POPFIT_BAD_ARGUMENT, "much");
  REFUSED(popfit_options_dim(NULL, "batch", 1, 8), POPFIT_BAD_ARGUMENT, "null");
  OK(popfit_options_dim(options, "batch", 1, 8));
  OK(popfit_options_set(options, "threads", "2"));
  OK(popfit_compile(model, options, &program));
  expect_ones_and_free(program, 3);

  size_t bytes;
  char *data = read_file(model, &bytes);
  OK(popfit_compile_memory(data, bytes, options, &program));
  expect_ones_and_free(program, 8);
  free(data);

  REFUSED(popfit_save(model, options, model), POPFIT_BAD_FILE, "would replace");
  OK(popfit_save(model, options, out));
  OK(popfit_load(out, NULL, &program));
  expect_ones_and_free(program, 1);

  OK(popfit_options_set(options, "budget", "100"));
  REFUSED(popfit_compile(model, options, &program), POPFIT_NO_MEMORY, "100");
  popfit_options_free(options);
  return 0;
}
