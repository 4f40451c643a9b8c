/* Load a model and run it.
 *
 * A model is immutable and may be shared by threads. A context holds one caller's buffers and
 * state, and is used by one thread at a time. Every destroy call accepts NULL. */
#ifndef ULNA_ULNA_H
#define ULNA_ULNA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ULNA_API marks the library's functions, and ULNA_EXPORT a plug-in's entry points. */
#if defined(_WIN32) /* where libulna.def lists the library's */
#define ULNA_API
#define ULNA_EXPORT __declspec(dllexport)
#else
#define ULNA_API __attribute__((visibility("default")))
#define ULNA_EXPORT ULNA_API
#endif

#if defined(__GNUC__) || defined(__clang__)
#define ULNA_ATTRIBUTE(...) __attribute__((__VA_ARGS__))
#else
#define ULNA_ATTRIBUTE(...)
#endif
#define ULNA_MUST_CHECK ULNA_ATTRIBUTE(warn_unused_result)
#if defined(__MINGW32__) && !defined(__clang__) /* to which "printf" is Microsoft's dialect */
#define ULNA_PRINTF(text, first) ULNA_ATTRIBUTE(format(gnu_printf, text, first))
#else
#define ULNA_PRINTF(text, first) ULNA_ATTRIBUTE(format(printf, text, first))
#endif

/* The library's version, such as "0.1.0". */
ULNA_API const char *ulna_version(void);

/* Option structs grow at their ends, and this number then rises. Each call that takes one is also a
 * macro, which gives the number to the call's `_versioned` form, so that the library reads only the
 * fields that the program was compiled with. The plain function reads those of version 1. */
#define ULNA_OPTIONS_VERSION 2

/* ---- Status ---- */

typedef enum ulna_code {
  ULNA_OK,
  ULNA_ERROR_ARGUMENT,    /* a call was given something that it cannot use */
  ULNA_ERROR_MODEL,       /* the file or network is malformed */
  ULNA_ERROR_UNSUPPORTED, /* it is well formed, but Ulna or the chosen backends cannot run it */
  ULNA_ERROR_LIMIT,       /* it is past a limit of size or nesting */
  ULNA_ERROR_MEMORY,
  ULNA_ERROR_SYSTEM, /* the operating system or a driver refused */
  ULNA_ERROR_CANCELLED,
} ulna_code;

/* NULL is success. Anything else is an error, which the caller frees. */
typedef struct ulna_error *ulna_status;

ULNA_API ulna_code ulna_status_code(ulna_status status);
/* Names the cause, and the file, layer and tensor where known. Valid until the status is freed. */
ULNA_API const char *ulna_status_message(ulna_status status);
ULNA_API void ulna_status_free(ulna_status status);
/* Makes an error with a printf-style message, for callbacks to return. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_status_create(ulna_code code, const char *format, ...)
    ULNA_PRINTF(2, 3) ULNA_ATTRIBUTE(returns_nonnull);

/* ---- Tensors ---- */

typedef enum ulna_type {
  ULNA_TYPE_UNSET, /* for a layer's output: let the layer decide */
  ULNA_FLOAT32,
  ULNA_FLOAT16,
  ULNA_BFLOAT16,
  ULNA_FLOAT64,
  ULNA_INT4, /* two to a byte, the first in the low bits */
  ULNA_UINT4,
  ULNA_INT8,
  ULNA_UINT8,
  ULNA_INT16,
  ULNA_UINT16,
  ULNA_INT32,
  ULNA_UINT32,
  ULNA_INT64,
  ULNA_UINT64,
  ULNA_BOOL, /* one byte, 0 or 1 */
  ULNA_COMPLEX64,
  ULNA_TYPE_COUNT
} ulna_type;

/* The NumPy-style name, such as "float32". */
ULNA_API const char *ulna_type_name(ulna_type type);
ULNA_API int ulna_type_bits(ulna_type type);

#define ULNA_MAX_RANK 8
/* A dimension, or a rank, that is not known until the model runs. */
#define ULNA_OPEN (-1)

typedef struct ulna_shape {
  int rank;
  int64_t dims[ULNA_MAX_RANK];
} ulna_shape;

/* An integer q stands for the real value (q - zero_point) * scale. */
typedef struct ulna_quantization {
  size_t count; /* of scales: 0 if not quantised, 1 for the whole tensor, else along `axis` */
  const float *scales;
  const int32_t *zero_points; /* `count` of them, or NULL for zeros */
  int axis;
  /* 0: one scale per index along `axis`. Otherwise a scale covers `block` neighbours along `axis`,
   * and the scales have the tensor's shape with that dimension divided by `block`, rounded up. */
  int block;
} ulna_quantization;

/* A dense row-major array. `data` is NULL where only the description is known. */
typedef struct ulna_tensor {
  const char *name;
  ulna_type type;
  ulna_shape shape;
  ulna_quantization quantization;
  void *data;
} ulna_tensor;

/* The number of elements and of bytes; 0 if the shape is open. */
ULNA_API size_t ulna_tensor_count(const ulna_tensor *tensor);
ULNA_API size_t ulna_tensor_size(const ulna_tensor *tensor);

/* Fill `tensor->data` from `count` real values, or read them back, for any real-valued type. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_tensor_quantize(const ulna_tensor *tensor,
                                                          const float *values, size_t count);
ULNA_API ULNA_MUST_CHECK ulna_status ulna_tensor_dequantize(const ulna_tensor *tensor,
                                                            float *values, size_t count);

/* ---- Camera frames ---- */

typedef enum ulna_pixel_format {
  ULNA_RGB,
  ULNA_BGR,
  ULNA_GREY,
  ULNA_RGBA, /* the alpha is not read */
  ULNA_BGRA,
  ULNA_YUYV,
  ULNA_NV12, /* a plane of Y, and one of U and V in turn at half the width and height */
  ULNA_NV21, /* the same with V first */
  ULNA_I420, /* planes of Y, U and V */
} ulna_pixel_format;

/* Unless it is FULL, Y runs from 16 to 235, as in video. JPEG and Android's cameras use BT601_FULL.
 */
typedef enum ulna_colour_space {
  ULNA_BT601,
  ULNA_BT601_FULL,
  ULNA_BT709,
  ULNA_BT709_FULL
} ulna_colour_space;

/* Where a size is odd, the number of U and V samples along it is rounded up. */
typedef struct ulna_frame {
  const uint8_t *pixels;
  int width, height;
  size_t row_stride; /* in bytes; 0 if rows have no gap */
  ulna_pixel_format format;
  /* The rest is read only for the formats of Y, U and V. */
  ulna_colour_space colour_space;
  const uint8_t *chroma[2]; /* the later planes; NULL for one that follows the plane before it */
  size_t chroma_stride;     /* by default `row_stride`, or half of it for I420 */
} ulna_frame;

/* A pixel from 0 to 255 becomes the real value (pixel - mean) / std, per RGB channel. */
typedef struct ulna_pixel_scaling {
  float mean[3], std[3];
} ulna_pixel_scaling;

/* Stretches, scales and quantises one frame into `tensor->data`, with antialiasing. The tensor is a
 * picture with one or three channels, first or last. A stream of frames wants a ulna_converter. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_tensor_set_frame(const ulna_tensor *tensor,
                                                           const ulna_frame *frame,
                                                           const ulna_pixel_scaling *scaling);

/* ---- Runtime: what models share ---- */

typedef struct ulna_allocator {
  /* Returns `size` bytes aligned to `alignment`, a power of two, or NULL. */
  void *(*allocate)(void *user, size_t size, size_t alignment);
  void (*release)(void *user, void *memory);
  void *user;
} ulna_allocator;

typedef enum ulna_log_level {
  ULNA_LOG_DEBUG,
  ULNA_LOG_INFO,
  ULNA_LOG_WARNING,
  ULNA_LOG_ERROR
} ulna_log_level;

/* Zeroed fields take their defaults. */
typedef struct ulna_runtime_options {
  int threads; /* default: the cores that affinity and the container's quota allow */
  ulna_allocator allocator;
  void (*log)(void *user, ulna_log_level level, const char *message);
  void *log_user;
  const char *backend_path; /* a folder to look in for plug-in backends, before Ulna's own */
  const char *const *backend_settings; /* such as "GpuAcc.device=1", and then NULL */
} ulna_runtime_options;

typedef struct ulna_runtime ulna_runtime;

/* `options` may be NULL. The runtime must outlive the networks and models that use it. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_runtime_create(const ulna_runtime_options *options,
                                                         ulna_runtime **runtime);
ULNA_API ULNA_MUST_CHECK ulna_status ulna_runtime_create_versioned(
    int version, const ulna_runtime_options *options, ulna_runtime **runtime);
#define ulna_runtime_create(...) ulna_runtime_create_versioned(ULNA_OPTIONS_VERSION, __VA_ARGS__)
ULNA_API void ulna_runtime_destroy(ulna_runtime *runtime);
ULNA_API int ulna_runtime_threads(const ulna_runtime *runtime);

typedef struct ulna_backend_info {
  const char *name;
  const char *description; /* includes the instruction set or device that it chose */
  bool available;          /* if not, the description says why */
} ulna_backend_info;

/* Describes backend `index`, which starts its driver; false past the last. */
ULNA_API bool ulna_runtime_backend(const ulna_runtime *runtime, size_t index,
                                   ulna_backend_info *info);

/* ---- Converting a stream of frames ---- */

typedef struct ulna_rectangle {
  int x, y, width, height;
} ulna_rectangle;

typedef enum ulna_fit {
  ULNA_STRETCH,
  ULNA_LETTERBOX,   /* the whole frame, in the middle of the tensor, with padding on two sides */
  ULNA_CENTRE_CROP, /* as much of the frame's middle as has the tensor's aspect */
} ulna_fit;

/* Zeroed fields take their defaults. The frame is cropped, turned, mirrored and fitted, in that
 * order. */
typedef struct ulna_frame_options {
  ulna_pixel_scaling scaling; /* default: the levels as they are */
  ulna_rectangle crop;        /* default: the whole frame */
  int quarter_turns;          /* clockwise */
  bool mirror;                /* swaps left and right */
  ulna_fit fit;
  uint8_t padding[3]; /* its R, G and B; a grey tensor takes the first */
  /* Shrinking averages all pixels, as in Pillow. Otherwise an output blends its four nearest, as
   * OpenCV's INTER_LINEAR does, and no others are read. */
  bool antialias;
  bool bgr; /* the tensor has blue first */
} ulna_frame_options;

/* The tensor's point (x, y) shows the frame's (m[0][0] x + m[0][1] y + m[0][2], m[1][0] x + m[1][1]
 * y + m[1][2]). Both are in pixels, from the outer corner of the first. */
typedef struct ulna_frame_mapping {
  float matrix[2][3];
  ulna_rectangle content; /* the part of the tensor that is not padding */
} ulna_frame_mapping;

/* Holds the tables of its last conversion, so that a like one allocates nothing. One thread uses it
 * at a time. */
typedef struct ulna_converter ulna_converter;

/* `runtime` gives the allocator, and may be NULL. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_converter_create(const ulna_runtime *runtime,
                                                           ulna_converter **converter);
ULNA_API void ulna_converter_destroy(ulna_converter *converter);
/* Fills `tensor->data`, as for ulna_tensor_set_frame. `options` and `mapping` may be NULL. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_converter_run_versioned(
    int version, ulna_converter *converter, const ulna_frame *frame,
    const ulna_frame_options *options, const ulna_tensor *tensor, ulna_frame_mapping *mapping);
#define ulna_converter_run(...) ulna_converter_run_versioned(ULNA_OPTIONS_VERSION, __VA_ARGS__)

/* ---- Custom operators ---- */

#define ULNA_MAX_CUSTOM_OPERANDS 64

typedef struct ulna_operator_call {
  const ulna_tensor *const *inputs;
  ulna_tensor *const *outputs;
  size_t input_count, output_count;
  const void *options; /* the layer's own bytes, such as a TFLite file's custom options */
  size_t options_size;
  void *user;
} ulna_operator_call;

typedef ulna_status ulna_operator_function(const ulna_operator_call *call);

/* What runs the Custom layers of one name. Many threads may call its functions at once. */
typedef struct ulna_operator {
  const char *name;
  /* Checks types and options, and may give a type to outputs that have none. Those still without
   * one take the first input's. May be NULL. */
  ulna_operator_function *check;
  /* Sets the outputs' shapes. Before each run it sees the inputs' data. While a model is built,
   * dimensions may be ULNA_OPEN and data NULL, and it says what it can. */
  ulna_operator_function *shape;
  ulna_operator_function *run;
  void *user;
} ulna_operator;

/* Copies the description. Register operators before other threads use the runtime. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_runtime_add_operator(ulna_runtime *runtime,
                                                               const ulna_operator *custom);
/* NULL if none has this name, or if `runtime` is NULL. */
ULNA_API const ulna_operator *ulna_runtime_operator(const ulna_runtime *runtime, const char *name);

/* ---- Models ---- */

typedef struct ulna_model ulna_model;
typedef struct ulna_context ulna_context;

/* An output that a layer has just computed. It is valid during the callback alone. */
typedef struct ulna_observation {
  const ulna_context *context;
  const char *layer, *layer_type, *backend; /* `backend` is NULL for the runtime's own layers */
  const ulna_tensor *output;
  size_t output_index;
} ulna_observation;

/* Zeroed fields take their defaults. */
typedef struct ulna_options {
  ulna_runtime *runtime; /* default: the network's, or else a private one */
  const char *backends;  /* in order of preference; default "CpuAcc,CpuRef" */
  int threads;           /* for the private runtime */
  bool keep_layers;      /* run the layers as given, with no optimiser passes */
  size_t memory_limit;   /* on the bytes that the model and its contexts allocate; default none */
  /* Called after each layer with each of its outputs; an error ends the run. Layers then run one by
   * one, which is slower. */
  ulna_status (*observe)(void *user, const ulna_observation *observation);
  void *observe_user;
  bool float16; /* lets a backend that can do so compute float32 layers in float16 */
  /* From version 2. A precompiled .ulna file stays mapped and its weights are used in place, so it
   * loads at once and processes share its pages. The weights are then not checked for damage, and
   * nobody may write to the file while the model lives. It may be renamed, replaced or removed. */
  bool map_file;
  /* An ONNX input that has an initialiser is a constant, unless this list names it. It ends with
   * NULL. The metadata "overridable_inputs" has the names that it may hold, one to a line. */
  const char *const *overridden;
} ulna_options;

/* `options` may be NULL. Once loaded, a model depends on neither the file nor the bytes, unless
 * `map_file` is set. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_model_load(const char *path, const ulna_options *options,
                                                     ulna_model **model);
ULNA_API ULNA_MUST_CHECK ulna_status ulna_model_load_memory(const void *bytes, size_t size,
                                                            const ulna_options *options,
                                                            ulna_model **model);
ULNA_API ULNA_MUST_CHECK ulna_status ulna_model_load_versioned(int version, const char *path,
                                                               const ulna_options *options,
                                                               ulna_model **model);
ULNA_API ULNA_MUST_CHECK ulna_status ulna_model_load_memory_versioned(
    int version, const void *bytes, size_t size, const ulna_options *options, ulna_model **model);
#define ulna_model_load(...) ulna_model_load_versioned(ULNA_OPTIONS_VERSION, __VA_ARGS__)
#define ulna_model_load_memory(...)                                                                \
  ulna_model_load_memory_versioned(ULNA_OPTIONS_VERSION, __VA_ARGS__)
/* Destroy a model's contexts first. */
ULNA_API void ulna_model_destroy(ulna_model *model);

/* An input or output of a model. */
typedef struct ulna_port {
  ulna_tensor tensor; /* with the shape that the model declares, and no data */
  const char *alias;  /* the name that the signature gives it, or NULL */
  bool has_scaling;   /* the metadata or the first layers show how pixels become this input */
  ulna_pixel_scaling scaling;
  const char *labels; /* from the model's metadata, one label to a line; or NULL */
} ulna_port;

/* One way to call a model. Most models have one; the first is the default. */
typedef struct ulna_signature {
  const char *name;
  const ulna_port *inputs, *outputs;
  size_t input_count, output_count;
} ulna_signature;

/* NULL past the last. Valid as long as the model. */
ULNA_API const ulna_signature *ulna_model_signature(const ulna_model *model, size_t index);
/* The name that the file gives a dimension of one of the model's ports, such as "batch"; or NULL.
 */
ULNA_API const char *ulna_model_dimension_name(const ulna_model *model, const ulna_port *port,
                                               int axis);

/* A text that the model's file holds about the model, such as its class names. */
typedef struct ulna_metadata {
  const char *key, *value;
  size_t size; /* of the value, which ends with a further zero byte and may hold others */
  /* It is one of the format's own fields, such as "producer_name", and not a key that the model's
   * author chose. */
  bool is_standard;
} ulna_metadata;

/* In the file's order, and NULL past the last. Valid as long as the model. */
ULNA_API const ulna_metadata *ulna_model_metadata(const ulna_model *model, size_t index);

/* ---- Files ---- */

/* Succeeds if each file that the model was read from is still at its path, unchanged. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_model_check_files(const ulna_model *model);
/* Writes a file of results in one step: after any failure it is as it was. It refuses to overwrite
 * a file that `model`, which may be NULL, was read from. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_file_replace(const ulna_model *model, const char *path,
                                                       const void *bytes, size_t size);

/* ---- Contexts ---- */

ULNA_API ULNA_MUST_CHECK ulna_status ulna_context_create(const ulna_model *model,
                                                         ulna_context **context);
ULNA_API void ulna_context_destroy(ulna_context *context);

/* Chooses the signature that later calls refer to. Each keeps its own shapes and bindings, and all
 * share the context's state. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_context_select(ulna_context *context, size_t signature);

/* Inputs start with their declared shapes. Returning to a recent shape costs no planning. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_context_resize_input(ulna_context *context, size_t index,
                                                               const ulna_shape *shape);

/* Runs read and write these buffers in place, until they are bound anew. A buffer is aligned to its
 * element type. An input's `size` must equal the tensor's and an output's must be no smaller, which
 * a run checks. An output that is not bound, or is bound to NULL, stays in the context. An output
 * may be bound over an input. A cache that is bound over its own input is updated in place, so a
 * run that fails may have written its new rows. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_context_bind_input(ulna_context *context, size_t index,
                                                             const void *data, size_t size);
ULNA_API ULNA_MUST_CHECK ulna_status ulna_context_bind_output(ulna_context *context, size_t index,
                                                              void *data, size_t size);

/* Later runs leave this output and its buffer alone, and drop the work that only skipped outputs
 * need. Variables are still updated. A kept output cannot be skipped. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_context_skip_output(ulna_context *context, size_t index,
                                                              bool skip);

/* Plans for the current input shapes, which a run otherwise does. Outputs then have their shapes,
 * except those that depend on data, which stay open until the run. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_context_prepare(ulna_context *context);
ULNA_API ULNA_MUST_CHECK ulna_status ulna_context_run(ulna_context *context);

/* The tensor as it stands, or NULL if there is no such index. It and an unbound output's data are
 * valid until the context is next resized, prepared or run. */
ULNA_API const ulna_tensor *ulna_context_input(const ulna_context *context, size_t index);
ULNA_API const ulna_tensor *ulna_context_output(const ulna_context *context, size_t index);

/* Returns variables, recurrent state and kept state to their first values. */
ULNA_API void ulna_context_reset(ulna_context *context);
/* Makes the run in progress return ULNA_ERROR_CANCELLED. Safe from any thread or signal handler. */
ULNA_API void ulna_context_cancel(ulna_context *context);
/* Has runs call `poll` on their own thread before each step, as for a deadline. An error from it
 * ends the run. NULL stops the calls. */
ULNA_API void ulna_context_set_poll(ulna_context *context, ulna_status (*poll)(void *user),
                                    void *user);

/* ---- Kept state: outputs that feed inputs of the next run ---- */

/* Makes the context keep each output whose name or alias matches `outputs`, and give it to the
 * input that `inputs` names, in every signature. Both may hold one '*', which stands for the same
 * text: "present.*" and "past_key_values.*". Those ports then need no buffers, and refuse them.
 *
 * A state starts as zeros, in its input's shape. A dimension that is still open starts empty if the
 * state grows along it, and else follows the other inputs or is 1. `capacity` is the most positions
 * that a state may grow to, or 0 for no limit. `storage` is ULNA_FLOAT16 to store attention's
 * caches in that type, or ULNA_TYPE_UNSET. The call starts all kept state afresh. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_context_keep(ulna_context *context, const char *outputs,
                                                       const char *inputs, size_t capacity,
                                                       ulna_type storage);
/* Whether one of the model's ports is kept. */
ULNA_API bool ulna_context_keeps(const ulna_context *context, const ulna_port *port);
/* How many positions the growing states hold. A run that fails does not change it. */
ULNA_API size_t ulna_context_length(const ulna_context *context);
/* Forgets the positions from `length` on. A length of 0 is ulna_context_reset. Any other earlier
 * one is refused if the context also has state that does not grow, since that cannot be taken back.
 */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_context_rewind(ulna_context *context, size_t length);

/* ---- Working memory ---- */

#define ULNA_ARENA_ALIGNMENT 64

/* The bytes of working memory that the shapes prepared or run since the last trim need. */
ULNA_API size_t ulna_context_arena_size(const ulna_context *context);
/* Supplies that memory, or with NULL leaves it to the context again. Nothing stays in it between
 * runs, so contexts that never run at once may share it. A run that needs more fails. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_context_set_arena(ulna_context *context, void *memory,
                                                            size_t size);
/* Frees the plans and working memory, which the next run makes anew. State and outputs stay. */
ULNA_API void ulna_context_trim(ulna_context *context);

/* ---- Jobs: runs in the background ---- */

typedef struct ulna_queue ulna_queue;

/* Zeroed fields take their defaults. */
typedef struct ulna_queue_options {
  ulna_runtime *runtime; /* for its allocator; may be NULL */
  int workers;           /* how many jobs run at once; default 1 */
  size_t capacity;       /* how many more may wait; default 64 */
} ulna_queue_options;

typedef enum ulna_priority {
  ULNA_PRIORITY_LOW = -1,
  ULNA_PRIORITY_NORMAL,
  ULNA_PRIORITY_HIGH
} ulna_priority;

typedef struct ulna_job {
  ulna_context *context;
  ulna_priority priority;
  /* Called once when the job ends, unless NULL. It may read the outputs and submit other contexts,
   * but not submit, await or destroy this one. It borrows the status. */
  void (*done)(void *user, ulna_context *context, ulna_status status);
  void *user;
} ulna_job;

/* `options` may be NULL. A queue does not work in a forked child, which may only destroy it. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_queue_create(const ulna_queue_options *options,
                                                       ulna_queue **queue);
ULNA_API ULNA_MUST_CHECK ulna_status ulna_queue_create_versioned(int version,
                                                                 const ulna_queue_options *options,
                                                                 ulna_queue **queue);
#define ulna_queue_create(...) ulna_queue_create_versioned(ULNA_OPTIONS_VERSION, __VA_ARGS__)
/* Cancels the jobs that wait, and lets those that run finish. */
ULNA_API void ulna_queue_destroy(ulna_queue *queue);
/* Queues one run, or fails with ULNA_ERROR_LIMIT if the queue is full. The context is the queue's
 * until it has been awaited or the queue destroyed. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_queue_submit(ulna_queue *queue, const ulna_job *job);
/* Waits for the context's job and its callback, and returns the run's status. */
ULNA_API ULNA_MUST_CHECK ulna_status ulna_queue_wait(ulna_queue *queue, ulna_context *context);
/* Ends the context's job with ULNA_ERROR_CANCELLED, unless it ends first. If it has not begun, its
 * callback runs on this thread. */
ULNA_API void ulna_queue_cancel(ulna_queue *queue, ulna_context *context);

/* ---- Profiling ---- */

typedef struct ulna_step_profile {
  const char *layer, *layer_type, *backend, *kernel;
  uint64_t runs;
  double seconds;                /* over all runs */
  uint64_t multiply_adds, bytes; /* in one run */
} ulna_step_profile;

/* Starts timing each step afresh, or stops. */
ULNA_API void ulna_context_set_profiling(ulna_context *context, bool enabled);
/* Describes step `index` of the last profiled run; false past the last. */
ULNA_API bool ulna_context_profile(const ulna_context *context, size_t index,
                                   ulna_step_profile *step);

#ifdef __cplusplus
}
#endif
#endif
