/* Checking frames and tensors, and the geometry between them. */
#include "utilities/frames/layout.h"

#include <math.h>

enum { LONGEST_SIDE = 1 << 28 };

/* ---- Frames ---- */

static const pixel_format formats[] = {
    [ULNA_RGB] = {"RGB", 3, {{0, 3, 0}, {0, 3, 1}, {0, 3, 2}}, 1},
    [ULNA_BGR] = {"BGR", 3, {{0, 3, 2}, {0, 3, 1}, {0, 3, 0}}, 1},
    [ULNA_GREY] = {"grey", 1, {{0, 1, 0}}, 1},
    [ULNA_RGBA] = {"RGBA", 3, {{0, 4, 0}, {0, 4, 1}, {0, 4, 2}}, 1},
    [ULNA_BGRA] = {"BGRA", 3, {{0, 4, 2}, {0, 4, 1}, {0, 4, 0}}, 1},
    [ULNA_YUYV] = {"YUYV", 3, {{0, 2, 0}, {0, 4, 1, 1}, {0, 4, 3, 1}}, 1, true},
    [ULNA_NV12] = {"NV12", 3, {{0, 1, 0}, {1, 2, 0, 1}, {1, 2, 1, 1}}, 2, true},
    [ULNA_NV21] = {"NV21", 3, {{0, 1, 0}, {1, 2, 1, 1}, {1, 2, 0, 1}}, 2, true},
    [ULNA_I420] = {"I420", 3, {{0, 1, 0}, {1, 1, 0, 1}, {2, 1, 0, 1}}, 3, true},
};

/* A plane that is not given follows the one before it. */
static void place_chroma(const ulna_frame *frame, size_t index, frame_layout *layout) {
  struct frame_plane *plane = &layout->planes[index], *before = plane - 1;
  size_t usual = divide_up(layout->planes[0].stride, layout->format->plane_count - 1);
  size_t rows_before = divide_up((size_t)frame->height, index);
  plane->stride = frame->chroma_stride ? frame->chroma_stride : MAX(usual, plane->row_size);
  plane->data = frame->chroma[index - 1] ? frame->chroma[index - 1]
                                         : before->data + before->stride * rows_before;
}

ulna_status frame_layout_of(const ulna_frame *frame, frame_layout *layout) {
  if (!frame->pixels || frame->width < 1 || frame->height < 1)
    return bad_argument("the frame has no pixels");
  if ((unsigned)frame->format >= COUNT_OF(formats))
    return bad_argument("the frame's format is unknown");
  if (MAX(frame->width, frame->height) > LONGEST_SIDE)
    return over_limit("the frame is %dx%d, and a side may have %d pixels", frame->width,
                      frame->height, LONGEST_SIDE);
  const pixel_format *format = &formats[frame->format];
  if (format->is_yuv && (unsigned)frame->colour_space > ULNA_BT709_FULL)
    return bad_argument("the frame's colour space is unknown");
  *layout = (frame_layout){format};
  for (const byte_place *at = format->places; at < format->places + format->channels; at++)
    layout->planes[at->plane].row_size =
        at->step * divide_up((size_t)frame->width, (size_t)1 << at->shift);
  layout->planes[0].data = frame->pixels;
  layout->planes[0].stride = frame->row_stride ? frame->row_stride : layout->planes[0].row_size;
  for (size_t i = 0; i < format->plane_count; i++) {
    if (i) place_chroma(frame, i, layout);
    if (layout->planes[i].stride < layout->planes[i].row_size)
      return bad_argument(
          "the frame's %s stride is %zu, but a row of %d %s pixels takes %zu bytes there",
          i ? "chroma" : "row", layout->planes[i].stride, frame->width, format->name,
          layout->planes[i].row_size);
  }
  return NULL;
}

/* ---- Tensors ---- */

static bool is_channel_count(int64_t dim) { return dim == 1 || dim == 3; }

ulna_status picture_layout_of(const tensor *t, picture_layout *layout) {
  TRY(tensor_check(t));
  const ulna_shape *shape = &t->shape;
  const int64_t *dims = &shape->dims[MAX(shape->rank - 3, 0)];
  if (shape->rank < 3 || shape_product(shape, 0, shape->rank - 3) != 1 || !ulna_tensor_count(t) ||
      !(is_channel_count(dims[0]) || is_channel_count(dims[2])))
    return bad_argument("a tensor of shape %s is not one picture with 1 or 3 channels",
                        shape_text(shape).text);
  if (!(type_is_float(t->type) || type_is_integer(t->type)) || !type_size(t->type))
    return bad_argument("a tensor of %s cannot hold pixels", ulna_type_name(t->type));
  if (has_many_scales(t)) return bad_argument("a picture's tensor takes only one scale");
  if (!t->data) return bad_argument("the tensor has no data to fill");
  int first = !is_channel_count(dims[2]); /* 1 for channels first */
  if (MAX(dims[first], dims[first + 1]) > LONGEST_SIDE)
    return over_limit("the tensor is larger than a frame can be");
  *layout = (picture_layout){.height = (size_t)dims[first],
                             .width = (size_t)dims[first + 1],
                             .channels = (size_t)dims[first ? 0 : 2]};
  layout->is_planar = first || layout->channels == 1;
  return NULL;
}

/* ---- Geometry ---- */

/* The largest rectangle of this aspect in the middle of `outer`. */
static ulna_rectangle centred(ulna_rectangle outer, double width, double height) {
  double scale = fmin(outer.width / width, outer.height / height);
  ulna_rectangle inner = {.width = (int)fmax(rint(width * scale), 1),
                          .height = (int)fmax(rint(height * scale), 1)};
  inner.x = outer.x + (outer.width - inner.width) / 2;
  inner.y = outer.y + (outer.height - inner.height) / 2;
  return inner;
}

ulna_status placement_of(const ulna_frame *frame, const picture_layout *picture,
                         const ulna_frame_options *options, placement *p) {
  ulna_rectangle crop = options->crop, whole = {0, 0, (int)picture->width, (int)picture->height};
  if (!crop.x && !crop.y && !crop.width && !crop.height)
    crop = (ulna_rectangle){0, 0, frame->width, frame->height};
  if (MIN(crop.x, crop.y) < 0 || MIN(crop.width, crop.height) < 1 ||
      crop.width > frame->width - crop.x || crop.height > frame->height - crop.y)
    return bad_argument("the crop of %dx%d at (%d, %d) does not lie within the %dx%d frame",
                        crop.width, crop.height, crop.x, crop.y, frame->width, frame->height);
  if ((unsigned)options->fit > ULNA_CENTRE_CROP) return bad_argument("the fit is unknown");
  unsigned turns = (unsigned)options->quarter_turns % 4;
  bool transposes = turns % 2;
  p->source = crop;
  p->content = whole;
  p->transposes = transposes;
  p->flips_x = (turns >= 2) != (options->mirror && !transposes);
  p->flips_y = (turns == 1 || turns == 2) != (options->mirror && transposes);
  if (options->fit == ULNA_LETTERBOX)
    p->content = transposes ? centred(whole, crop.height, crop.width)
                            : centred(whole, crop.width, crop.height);
  if (options->fit == ULNA_CENTRE_CROP)
    p->source = transposes ? centred(crop, whole.height, whole.width)
                           : centred(crop, whole.width, whole.height);
  return NULL;
}

/* One of the frame's axes follows the tensor's axis `along`, where 0 is x. */
static void map_axis(const placement *p, int along, int start, int length, bool flips,
                     float row[3]) {
  const ulna_rectangle *content = &p->content;
  double step = (flips ? -1.0 : 1.0) * length / (along ? content->height : content->width);
  row[along] = (float)step;
  row[2] = (float)(start + (flips ? length : 0) - step * (along ? content->y : content->x));
}

ulna_frame_mapping placement_mapping(const placement *p) {
  ulna_frame_mapping mapping = {.content = p->content};
  map_axis(p, p->transposes, p->source.x, p->source.width, p->flips_x, mapping.matrix[0]);
  map_axis(p, !p->transposes, p->source.y, p->source.height, p->flips_y, mapping.matrix[1]);
  return mapping;
}
