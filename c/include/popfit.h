/* popfit's C interface, which docs/c.md describes. cbindgen writes this file. */

#ifndef POPFIT_H
#define POPFIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The most axes that a tensor has.
#define POPFIT_MAX_RANK 16

// What a call came to. After any but `POPFIT_OK`, `popfit_last_error` names the cause.
typedef enum popfit_status {
  // It succeeded.
  POPFIT_OK = 0,
  // A pointer is null, a name or a number is unknown, or a size, a type or a shape is wrong.
  POPFIT_BAD_ARGUMENT = 1,
  // Another call must come first, as when an input has not been set or there has been no run.
  POPFIT_BAD_ORDER = 2,
  // A file cannot be read or written, is damaged, or was changed while it was in use.
  POPFIT_BAD_FILE = 3,
  // The model cannot be compiled, or the program cannot run on this processor.
  POPFIT_UNSUPPORTED = 4,
  // A budget or a limit cannot be met, or the system has no more memory.
  POPFIT_NO_MEMORY = 5,
  // A step refused a value, such as an index that is out of range.
  POPFIT_BAD_VALUE = 6,
  // A fault in popfit. The objects that the call was given should only be freed.
  POPFIT_INTERNAL_ERROR = 7,
} popfit_status;

// A program with an arena and threads. One thread at a time may use it.
typedef struct popfit_instance popfit_instance;

// What a model is compiled for. It and its functions are not in the runtime alone.
typedef struct popfit_options popfit_options;

// A compiled model with its weights. Any number of threads may use it at once.
typedef struct popfit_program popfit_program;

// The type of a tensor's elements, with ONNX's numbers. An integer of under 8 bits has a byte to itself.
typedef int32_t popfit_type;

// A value: elements in row-major order.
typedef struct popfit_tensor {
  // The type of its elements.
  popfit_type element_type;
  // Its number of axes.
  size_t rank;
  // The length of each axis.
  size_t shape[POPFIT_MAX_RANK];
  // Its elements.
  const void *data;
  // Their size.
  size_t bytes;
} popfit_tensor;

// What a program needs.
typedef struct popfit_info {
  // The size of each instance's arena.
  size_t arena_bytes;
  // The threads that it was planned for.
  size_t threads;
  // How many inputs it has. Those that were compiled in are not among them.
  size_t inputs;
  // How many outputs it has.
  size_t outputs;
} popfit_info;

// An input or an output of a program.
typedef struct popfit_port {
  // Its name, as UTF-8. It lasts as long as the program.
  const char *name;
  // The type of its elements.
  popfit_type element_type;
  // Its number of axes.
  size_t rank;
  // The least length of each axis.
  size_t min_shape[POPFIT_MAX_RANK];
  // The greatest length of each axis.
  size_t max_shape[POPFIT_MAX_RANK];
  // Its size at those lengths.
  size_t max_bytes;
  // Whether it is carried from run to run. Such an input starts as zeros, and need not be set.
  bool is_state;
} popfit_port;

// `float`
#define POPFIT_F32 1

// `uint8_t`
#define POPFIT_U8 2

// `int8_t`
#define POPFIT_I8 3

// `uint16_t`
#define POPFIT_U16 4

// `int16_t`
#define POPFIT_I16 5

// `int32_t`
#define POPFIT_I32 6

// `int64_t`
#define POPFIT_I64 7

// One byte, which is zero for false.
#define POPFIT_BOOL 9

// IEEE half precision.
#define POPFIT_F16 10

// `double`
#define POPFIT_F64 11

// `uint32_t`
#define POPFIT_U32 12

// `uint64_t`
#define POPFIT_U64 13

// The upper half of a `float`.
#define POPFIT_BF16 16

// Unsigned, 4 bits.
#define POPFIT_U4 21

// Signed, 4 bits.
#define POPFIT_I4 22

// Unsigned, 2 bits.
#define POPFIT_U2 25

// Signed, 2 bits.
#define POPFIT_I2 26

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Makes an instance in the caller's arena, which may hold anything and must outlive it. The arena needs `arena_bytes` of
// `popfit_info`, and must start at a multiple of 8; a multiple of 64 is fastest.
//
// `threads` counts the caller's, and is zero for as many as were planned and as there are cores. This starts the others, and
// allocates all that the calls on an instance need.
enum popfit_status popfit_instance_new(const struct popfit_program *program,
                                       void *arena,
                                       size_t arena_bytes,
                                       size_t threads,
                                       struct popfit_instance **instance);

// Frees an instance, which may be null. The arena stays the caller's.
void popfit_instance_free(struct popfit_instance *instance);

// Copies an input into the arena. A run reuses the memory of its inputs, so set each one before every run, except for states.
//
// An input that was compiled in need not be set, and takes no other value.
enum popfit_status popfit_set_input(struct popfit_instance *instance,
                                    const char *name,
                                    const struct popfit_tensor *value);

// Computes the outputs. If a step fails, the states must be set or reset before the next run.
enum popfit_status popfit_run(struct popfit_instance *instance);

// Gives an output of the last run where it lies in the arena, until an input is next set or a run begins.
//
// `data` is null for a state that has room to grow along an inner axis, and so lies in pieces. `popfit_copy_output` takes any output.
enum popfit_status popfit_get_output(const struct popfit_instance *instance,
                                     const char *name,
                                     struct popfit_tensor *value);

// Copies an output of the last run, in row-major order. `bytes` must be just its size.
enum popfit_status popfit_copy_output(const struct popfit_instance *instance,
                                      const char *name,
                                      void *to,
                                      size_t bytes);

// Sets every state to zeros, and as short as it can be.
enum popfit_status popfit_reset_states(struct popfit_instance *instance);

// Starts the series of values for random ops again, from this seed.
enum popfit_status popfit_reseed(struct popfit_instance *instance, uint64_t seed);

// Loads a file that `popfit compile` or `popfit_save` wrote. `entry` names its entry point, or is null for the first.
enum popfit_status popfit_load(const char *file,
                               const char *entry,
                               struct popfit_program **program);

// The same from memory, which must stay as it is until the program and its instances have been freed. The weights are not
// copied if it starts at a multiple of 8.
enum popfit_status popfit_load_memory(const void *data,
                                      size_t bytes,
                                      const char *entry,
                                      struct popfit_program **program);

// Frees a program, which may be null. Its instances stay usable.
void popfit_program_free(struct popfit_program *program);

// Says what a program needs.
enum popfit_status popfit_program_info(const struct popfit_program *program,
                                       struct popfit_info *info);

// Describes the input of this number.
enum popfit_status popfit_program_input(const struct popfit_program *program,
                                        size_t number,
                                        struct popfit_port *port);

// Describes the output of this number.
enum popfit_status popfit_program_output(const struct popfit_program *program,
                                         size_t number,
                                         struct popfit_port *port);

// The message of this thread's last call that failed, as UTF-8, or an empty one. It lasts until the next that fails.
const char *popfit_last_error(void);

// The version of the library, such as "0.1.0".
const char *popfit_version(void);

// Compiles an ONNX file. `options` may be null. It is not in the runtime alone.
enum popfit_status popfit_compile(const char *file,
                                  const struct popfit_options *options,
                                  struct popfit_program **program);

// The same from memory, which must stay as it is until the program and its instances have been freed.
enum popfit_status popfit_compile_memory(const void *data,
                                         size_t bytes,
                                         const struct popfit_options *options,
                                         struct popfit_program **program);

// Compiles an ONNX file, and writes the program to `out` for `popfit_load`. It is not in the runtime alone.
enum popfit_status popfit_save(const char *file,
                               const struct popfit_options *options,
                               const char *out);

// Makes the default options.
enum popfit_status popfit_options_new(struct popfit_options **options);

// Frees options, which may be null.
void popfit_options_free(struct popfit_options *options);

// Lets a named dimension have any size from `low` to `high`, which may be equal.
enum popfit_status popfit_options_dim(struct popfit_options *options,
                                      const char *name,
                                      size_t low,
                                      size_t high);

// The same for each of an input's `rank` axes.
enum popfit_status popfit_options_shape(struct popfit_options *options,
                                        const char *input,
                                        size_t rank,
                                        const size_t *low,
                                        const size_t *high);

// Gives an input the shape of a value. The value is compiled in if it decides a shape.
enum popfit_status popfit_options_value(struct popfit_options *options,
                                        const char *input,
                                        const struct popfit_tensor *value);

// Keeps an output in an input's memory, so that it is that input at the next run.
enum popfit_status popfit_options_state(struct popfit_options *options,
                                        const char *output,
                                        const char *input);

// Sets an option as on the command line, as with "budget" and "4MiB". The keys are "budget", "max-memory", "max-length",
// "threads", "simd", "cache-bytes", "seed" and "entry". "max-memory" limits what the program holds, with one arena.
enum popfit_status popfit_options_set(struct popfit_options *options,
                                      const char *key,
                                      const char *value);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* POPFIT_H */
