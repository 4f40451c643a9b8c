/* Signature runners. */
#include <stdlib.h>

#include "formats/tflite/reader.h"
#include "litert/interpreter.h"

static int by_name(const void *a, const void *b) {
  return strcmp(((const struct named_port *)a)->name, ((const struct named_port *)b)->name);
}

static ulna_status list_names(region *r, flat_vector aliases, const port_list *ports,
                              name_list *names) {
  for (size_t i = 0; i < aliases.count; i++) {
    flat_table alias = flat_table_at(aliases, i);
    struct named_port named = {flat_text(r, flat_items(alias, ALIAS_NAME, 1)),
                               port_find(ports, flat_int32(alias, ALIAS_TENSOR))};
    if (!named.name) return out_of_memory();
    if (!named.port)
      return unsupported("a signature's '%s' is not an input or output of its subgraph",
                         named.name);
    TRY(LIST_APPEND(r, names, named));
  }
  if (names->count) qsort(names->items, names->count, sizeof *names->items, by_name);
  return NULL;
}

/* This follows the reader's numbering. The model's signature 0 runs subgraph 0, and stands for the
 * first of the file's signatures that runs it, if any. The file's others are numbered from 1. */
ulna_status runners_create(interpreter *it, flat_table file) {
  region *r = &it->region;
  flat_vector defs = flat_items(file, MODEL_SIGNATURES, 4),
              subgraphs = flat_items(file, MODEL_SUBGRAPHS, 4);
  bool has_used_main = false;
  for (size_t i = 0, next = 1; i < defs.count; i++) {
    flat_table def = flat_table_at(defs, i);
    size_t index = (size_t)flat_int32(def, SIGNATURE_SUBGRAPH);
    signature_runner runner = {it, flat_text(r, flat_items(def, SIGNATURE_KEY, 1)), it->main};
    if (!runner.key) return out_of_memory();
    if (index == 0 && !has_used_main) has_used_main = true;
    else
      TRY(subgraph_create(it->model, next++, it->context, flat_table_at(subgraphs, index), r,
                          &runner.subgraph));
    TRY(list_names(r, flat_items(def, SIGNATURE_INPUTS, 4), &runner.subgraph->inputs,
                   &runner.inputs));
    TRY(list_names(r, flat_items(def, SIGNATURE_OUTPUTS, 4), &runner.subgraph->outputs,
                   &runner.outputs));
    TRY(LIST_APPEND(r, &it->runners, runner));
  }
  return NULL;
}

int32_t TfLiteInterpreterGetSignatureCount(const interpreter *it) {
  return (int32_t)it->runners.count;
}

const char *TfLiteInterpreterGetSignatureKey(const interpreter *it, int32_t position) {
  return (size_t)position < it->runners.count ? it->runners.items[position].key : NULL;
}

/* No key stands for the first signature. */
signature_runner *TfLiteInterpreterGetSignatureRunner(const interpreter *it, const char *key) {
  for (size_t i = 0; i < it->runners.count; i++)
    if (!key || strcmp(it->runners.items[i].key, key) == 0) return &it->runners.items[i];
  return NULL;
}

void TfLiteSignatureRunnerDelete(signature_runner *runner) { (void)runner; }

/* ---- Tensors ---- */

static const char *name_at(const name_list *names, int32_t position) {
  return (size_t)position < names->count ? names->items[position].name : NULL;
}

/* Reports a name that is not there. */
static port *port_named(const signature_runner *runner, const name_list *names, const char *name) {
  for (size_t i = 0; i < names->count; i++)
    if (strcmp(names->items[i].name, name) == 0) return names->items[i].port;
  report_status(&runner->owner->options.reporter,
                bad_argument("signature '%s' has no %s '%s'", runner->key,
                             names == &runner->inputs ? "input" : "output", name));
  return NULL;
}

size_t TfLiteSignatureRunnerGetInputCount(const signature_runner *runner) {
  return runner->inputs.count;
}
size_t TfLiteSignatureRunnerGetOutputCount(const signature_runner *runner) {
  return runner->outputs.count;
}
const char *TfLiteSignatureRunnerGetInputName(const signature_runner *runner, int32_t position) {
  return name_at(&runner->inputs, position);
}
const char *TfLiteSignatureRunnerGetOutputName(const signature_runner *runner, int32_t position) {
  return name_at(&runner->outputs, position);
}

litert_tensor *TfLiteSignatureRunnerGetInputTensor(const signature_runner *runner,
                                                   const char *name) {
  port *p = port_named(runner, &runner->inputs, name);
  return p ? &p->tensor : NULL;
}

litert_tensor *TfLiteSignatureRunnerGetOutputTensor(const signature_runner *runner,
                                                    const char *name) {
  port *p = port_named(runner, &runner->outputs, name);
  return p ? &p->tensor : NULL;
}

/* ---- Running ---- */

litert_status TfLiteSignatureRunnerResizeInputTensor(signature_runner *runner, const char *name,
                                                     const int *dims, int32_t rank) {
  port *p = port_named(runner, &runner->inputs, name);
  if (!p) return LITERT_ERROR;
  return report_status(&runner->owner->options.reporter,
                       subgraph_resize(runner->subgraph, p, dims, rank, true));
}

litert_status TfLiteSignatureRunnerAllocateTensors(signature_runner *runner) {
  return report_status(&runner->owner->options.reporter, subgraph_allocate(runner->subgraph));
}
litert_status TfLiteSignatureRunnerInvoke(signature_runner *runner) {
  return report_status(&runner->owner->options.reporter, subgraph_invoke(runner->subgraph));
}
litert_status TfLiteSignatureRunnerCancel(signature_runner *runner) {
  return TfLiteInterpreterCancel(runner->owner);
}
