// Embeds a sentence with a saved MiniLM, or another model that takes BERT's inputs.
//
//     popfit compile minilm.onnx --shape input_ids=1x1..512 --out minilm.popfit
//     embed minilm.popfit 101 7592 2088 102

#include <popfit.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_TOKENS = 512, ALIGNMENT = 64 };

static void check(popfit_status status) {
  if (status != POPFIT_OK) {
    fprintf(stderr, "error: %s\n", popfit_last_error());
    exit(1);
  }
}

static void set_row(popfit_instance *instance, const char *name, const int64_t *row, size_t length) {
  popfit_tensor value = {
      .element_type = POPFIT_I64, .rank = 2, .shape = {1, length}, .data = row, .bytes = length * sizeof *row};
  check(popfit_set_input(instance, name, &value));
}

int main(int argc, char **argv) {
  if (argc < 3 || argc - 2 > MAX_TOKENS) {
    fprintf(stderr, "usage: %s MODEL.popfit TOKEN...\n", argv[0]);
    return 2;
  }
  size_t length = (size_t)argc - 2;
  int64_t ids[MAX_TOKENS], mask[MAX_TOKENS], types[MAX_TOKENS] = {0};
  for (size_t token = 0; token < length; token++) {
    ids[token] = atoll(argv[token + 2]);
    mask[token] = 1;
  }

  popfit_program *program;
  popfit_info info;
  check(popfit_load(argv[1], NULL, &program));
  check(popfit_program_info(program, &info));

  // From here on popfit allocates only for the instance itself.
  void *arena = aligned_alloc(ALIGNMENT, (info.arena_bytes / ALIGNMENT + 1) * ALIGNMENT);
  popfit_instance *instance;
  check(popfit_instance_new(program, arena, info.arena_bytes, 0, &instance));

  set_row(instance, "input_ids", ids, length);
  set_row(instance, "attention_mask", mask, length);
  set_row(instance, "token_type_ids", types, length);
  check(popfit_run(instance));

  // The sentence's embedding is the mean of its tokens'.
  popfit_tensor hidden;
  check(popfit_get_output(instance, "last_hidden_state", &hidden));
  if (hidden.element_type != POPFIT_F32 || hidden.rank != 3) {
    fprintf(stderr, "error: the output is not one row of floats for each token\n");
    return 1;
  }
  const float *rows = hidden.data;
  for (size_t column = 0; column < hidden.shape[2]; column++) {
    float sum = 0;
    for (size_t token = 0; token < hidden.shape[1]; token++) {
      sum += rows[token * hidden.shape[2] + column];
    }
    printf("%.6f\n", sum / (float)hidden.shape[1]);
  }

  popfit_instance_free(instance);
  popfit_program_free(program);
  free(arena);
  return 0;
}
