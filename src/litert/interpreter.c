/* Making an interpreter, and the calls on its first subgraph. */
#include "litert/interpreter.h"

#include "formats/tflite/reader.h"

static void destroy_model(void *model) { ulna_model_destroy(model); }
static void destroy_context(void *context) { ulna_context_destroy(context); }

static ulna_status fill(interpreter *it, const model_file *model) {
  if (!model) return bad_argument("the model is NULL");
  if (it->options.replaces_builtin)
    return unsupported("Ulna cannot run a program's own kernel for a builtin; use its delegate");
  const file_view *file = &model->file;
  ulna_options options = {.threads = MAX(MAX(it->options.threads, it->options.xnnpack_threads), 1)};
  TRY(ulna_model_load_memory(file->bytes, file->size, &options, &it->model));
  if (!region_own(&it->region, destroy_model, it->model)) return out_of_memory();
  TRY(ulna_context_create(it->model, &it->context));
  if (!region_own(&it->region, destroy_context, it->context)) return out_of_memory();
  flat_buffer buffer = flat_open(file->bytes, file->size);
  flat_table root = flat_root(&buffer),
             first = flat_table_at(flat_items(root, MODEL_SUBGRAPHS, 4), 0);
  TRY(subgraph_create(it->model, 0, it->context, first, &it->region, &it->main));
  TRY(runners_create(it, root));
  if (model->is_mapped) (void)file_drop_pages(file, file->bytes, file->size);
  return flat_check(&buffer);
}

interpreter *TfLiteInterpreterCreate(const model_file *model, const interpreter_options *given) {
  interpreter_options options = given ? *given : (interpreter_options){0};
  region r = {.allocator = default_allocator()};
  interpreter *it = REGION_NEW(&r, interpreter, 1);
  if (it) *it = (interpreter){.options = options, .region = r};
  if (!report_status(&options.reporter, it ? fill(it, model) : out_of_memory())) return it;
  TfLiteInterpreterDelete(it);
  return NULL;
}

void TfLiteInterpreterDelete(interpreter *it) {
  if (it) region_clear(&it->region);
}

/* ---- Tensors ---- */

static bool has(const port_list *ports, int32_t position) {
  return position >= 0 && position < ports->count;
}

int32_t TfLiteInterpreterGetInputTensorCount(const interpreter *it) {
  return it->main->inputs.count;
}
int32_t TfLiteInterpreterGetOutputTensorCount(const interpreter *it) {
  return it->main->outputs.count;
}
const int *TfLiteInterpreterInputTensorIndices(const interpreter *it) {
  return it->main->inputs.indices;
}
const int *TfLiteInterpreterOutputTensorIndices(const interpreter *it) {
  return it->main->outputs.indices;
}

int32_t TfLiteInterpreterGetInputTensorIndex(const interpreter *it, int32_t position) {
  return has(&it->main->inputs, position) ? it->main->inputs.indices[position] : -1;
}

int32_t TfLiteInterpreterGetOutputTensorIndex(const interpreter *it, int32_t position) {
  return has(&it->main->outputs, position) ? it->main->outputs.indices[position] : -1;
}

litert_tensor *TfLiteInterpreterGetInputTensor(const interpreter *it, int32_t position) {
  return has(&it->main->inputs, position) ? &it->main->inputs.items[position].tensor : NULL;
}

litert_tensor *TfLiteInterpreterGetOutputTensor(const interpreter *it, int32_t position) {
  return has(&it->main->outputs, position) ? &it->main->outputs.items[position].tensor : NULL;
}

litert_tensor *TfLiteInterpreterGetTensor(const interpreter *it, int index) {
  port *p = port_find(&it->main->inputs, index);
  if (!p) p = port_find(&it->main->outputs, index);
  return p ? &p->tensor : NULL;
}

/* ---- Running ---- */

litert_status TfLiteInterpreterResizeInputTensor(interpreter *it, int32_t position, const int *dims,
                                                 int32_t rank) {
  subgraph *g = it->main;
  return report_status(
      &it->options.reporter,
      has(&g->inputs, position)
          ? subgraph_resize(g, &g->inputs.items[position], dims, rank, false)
          : bad_argument("there is no input %d; the model has %d", (int)position, g->inputs.count));
}

litert_status TfLiteInterpreterAllocateTensors(interpreter *it) {
  return report_status(&it->options.reporter, subgraph_allocate(it->main));
}
litert_status TfLiteInterpreterInvoke(interpreter *it) {
  return report_status(&it->options.reporter, subgraph_invoke(it->main));
}

litert_status TfLiteInterpreterCancel(const interpreter *it) {
  if (!it->options.can_cancel) return LITERT_ERROR;
  ulna_context_cancel(it->context);
  return LITERT_OK;
}

litert_status TfLiteInterpreterResetVariableTensors(interpreter *it) {
  subgraph_reset(it->main);
  return LITERT_OK;
}
