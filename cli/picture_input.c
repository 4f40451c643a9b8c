/* Chooses the size, the fit and the pixel scaling with which a picture becomes an input. */
#include "picture_input.h"

#include <string.h>

#include "findings.h"
#include "picture.h"
#include "text.h"
#include "values.h"

typedef struct scaling_choice {
  ulna_pixel_scaling scaling;
  const char *source;
  bool is_guess;
} scaling_choice;

static ulna_pixel_scaling uniform(double mean, double std) {
  float m = (float)mean, s = (float)std;
  return (ulna_pixel_scaling){{m, m, m}, {s, s, s}};
}

/* MediaPipe's converter names itself. Its detectors take -1 to 1, and its other models 0 to 1. */
static bool is_like_mediapipes(const session *s) {
  const char *description = session_metadata(s, "description");
  return has_landmarks(s->signature) ||
         (description && strstr(description, "keras2tflite") && !strstr(description, "detect"));
}

static scaling_choice guess_scaling(const session *s, picture_shape shape) {
  if (is_yolo(s, shape)) return (scaling_choice){uniform(0, 255), "0 to 1, as YOLO takes", true};
  if (is_like_mediapipes(s))
    return (scaling_choice){uniform(0, 255), "0 to 1, as MediaPipe's models take", true};
  if (!shape.channels_first) return (scaling_choice){uniform(127.5, 127.5), "-1 to 1", true};
  if (shape.channels == 1) return (scaling_choice){uniform(0, 255), "0 to 1", true};
  return (scaling_choice){
      {{123.675F, 116.28F, 103.53F}, {58.395F, 57.12F, 57.375F}}, "ImageNet's", true};
}

static scaling_choice choose_scaling(const options *o, const session *s, const ulna_port *port,
                                     picture_shape shape) {
  const ulna_tensor *t = &port->tensor;
  const ulna_quantization *q = &t->quantization;
  if (GIVEN(o, MEAN) || GIVEN(o, STD)) return (scaling_choice){o->scaling, "as given"};
  /* Plain integers cannot hold normalised values, whatever the metadata says. */
  if (type_is_whole(t->type) && !q->count)
    return (scaling_choice){uniform(t->type == ULNA_INT8 ? 128 : 0, 1), "the default for integers"};
  if (port->has_scaling)
    return (scaling_choice){port->scaling, "from the model's metadata or first layers"};
  if (!q->count) return guess_scaling(s, shape);
  value_range range = type_range(t->type);
  double pixels_per_step = 255 / (range.max - range.min);
  double zero = (q->zero_points ? q->zero_points[0] : 0) - range.min;
  return (scaling_choice){uniform(zero * pixels_per_step, pixels_per_step / q->scales[0]),
                          "the default: the whole quantised range"};
}

static const char *channels_text(const float values[3]) {
  if (values[0] == values[1] && values[0] == values[2]) return text_format("%g", values[0]);
  return text_format("%g,%g,%g", values[0], values[1], values[2]);
}

static bool is_channel_count(int64_t dim) { return dim == 1 || dim == 3; }

static void close_dim(int64_t *dim, int64_t size) {
  if (*dim == ULNA_OPEN) *dim = size;
}

picture_shape picture_shape_of(const ulna_shape *shape) {
  if (shape->rank != 3 && shape->rank != 4) return (picture_shape){0};
  const int64_t *dims = &shape->dims[shape->rank - 3];
  if (!is_channel_count(dims[2]) && is_channel_count(dims[0]))
    return (picture_shape){
        .channels = dims[0], .height = dims[1], .width = dims[2], .channels_first = true};
  return (picture_shape){.height = dims[0], .width = dims[1], .channels = dims[2]};
}

/* Open sizes become the picture's, but for YOLO, whose strides must divide them. */
static void close_picture_shape(const session *s, const ulna_frame *frame, ulna_shape *shape) {
  enum { YOLO_SIZE = 640 };
  picture_shape declared = picture_shape_of(shape);
  bool yolo = is_yolo(s, declared);
  int64_t *size = &shape->dims[shape->rank - 3 + declared.channels_first];
  if (shape->rank == 4) close_dim(&shape->dims[0], 1);
  close_dim(&size[0], yolo ? YOLO_SIZE : frame->height);
  close_dim(&size[1], yolo ? YOLO_SIZE : frame->width);
  close_dim(&shape->dims[shape->rank - 1], 3);
}

static void note_choices(const options *o, const ulna_port *port, const char *what,
                         scaling_choice choice) {
  note(o, "%s: %s, scaled with --mean %s --std %s (%s%s)", port_name(port), what,
       channels_text(choice.scaling.mean), channels_text(choice.scaling.std),
       choice.is_guess ? "a guess: " : "", choice.source);
  if (choice.is_guess)
    note(o, "  The file does not state its scaling. The usual ones are --std 255 (0 to 1), --std 1 "
            "(0 to 255),\n"
            "  --mean 127.5 --std 127.5 (-1 to 1) and --mean 123.675,116.28,103.53 --std "
            "58.395,57.12,57.375.");
  if (GIVEN(o, STD) && o->scaling.std[0] < 1)
    note(o, "warning: pixels run from 0 to 255, so a --mean and --std that are meant for 0 to 1 "
            "must be multiplied by 255");
}

ulna_status input_from_picture(const options *o, session *s, size_t input, const char *path,
                               bytes file, ulna_tensor *tensor) {
  enum { YOLO_GREY = 114 };
  static const char *const fitted[] = {"", ", letterboxed", ", cropped"};
  const ulna_port *port = &s->signature->inputs[input];
  if (tensor->shape.rank != 3 && tensor->shape.rank != 4)
    return bad_input("it is a picture, but input '%s' is %s", port_name(port), tensor_text(tensor));
  picture_input *p = allocate(1, sizeof *p);
  bool was_transparent;
  TRY(picture_decode(file, MOST_PICTURE_PIXELS, &p->frame, &was_transparent));
  close_picture_shape(s, &p->frame, &tensor->shape);
  TRY(tensor_allocate(tensor));

  picture_shape shape = picture_shape_of(&tensor->shape);
  scaling_choice choice = choose_scaling(o, s, port, shape);
  const char *order = session_metadata(s, "Image.BitmapPixelFormat");
  bool yolo = GIVEN(o, KIND) ? o->kind == KIND_YOLO : is_yolo(s, shape);
  ulna_frame_options how = {.scaling = choice.scaling,
                            .fit = yolo && !GIVEN(o, FIT) ? ULNA_LETTERBOX : (ulna_fit)o->fit,
                            .antialias = true,
                            .bgr = GIVEN(o, BGR) || (order && !strcasecmp(order, "Bgr8"))};
  memset(how.padding, yolo ? YOLO_GREY : 0, sizeof how.padding);
  ulna_converter *converter;
  TRY(ulna_converter_create(s->runtime, &converter));
  ulna_status status = ulna_converter_run(converter, &p->frame, &how, tensor, &p->mapping);
  ulna_converter_destroy(converter);
  TRY(status);
  p->path = path;
  p->input = input;
  p->scaling = choice.scaling;
  if (!s->picture) s->picture = p;
  note_choices(o, port,
               text_format("%dx%d picture%s to %s%s%s", p->frame.width, p->frame.height,
                           was_transparent ? ", with its transparent parts laid over white," : "",
                           shape_text(&tensor->shape), fitted[how.fit],
                           how.bgr ? ", blue first" : ""),
               choice);
  return NULL;
}
