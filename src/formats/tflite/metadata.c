/* TFLite metadata: what its FlatBuffer says of inputs, and labels from the zip after the model. */
#include <stdio.h>

#include "formats/tflite/reader.h"
#include "formats/tflite/zip.h"

enum { ENTRY_NAME, ENTRY_BUFFER };
enum { METADATA_SUBGRAPHS = 3 };
enum { METADATA_INPUTS = 2, METADATA_OUTPUTS };
enum { PORT_CONTENT = 3, PORT_PROCESS_UNITS, PORT_FILES = 6 };
enum { CONTENT_TAG, CONTENT_PROPERTIES, AUDIO_TAG = 4, AUDIO_SAMPLE_RATE = 0 };
enum { UNIT_TAG, UNIT_OPTIONS, NORMALIZATION_TAG = 1 };
enum { NORMALIZATION_MEAN, NORMALIZATION_STD };
enum { FILE_NAME, FILE_TYPE = 2, AXIS_LABELS = 2, VALUE_LABELS };

/* The first file of labels is the one in the default language. */
static ulna_status read_labels(module *m, flat_buffer *zip, flat_table port, port_note *note) {
  flat_vector files = flat_items(port, PORT_FILES, 4);
  for (size_t i = 0; i < files.count && !note->labels; i++) {
    flat_table file = flat_table_at(files, i);
    int type = flat_int8(file, FILE_TYPE);
    if (type != AXIS_LABELS && type != VALUE_LABELS) continue;
    flat_vector labels = zip_find(zip, flat_items(file, FILE_NAME, 1));
    if (!labels.count) continue;
    note->labels = flat_text(&m->region, labels);
    if (!note->labels) return out_of_memory();
  }
  return NULL;
}

/* One value, or one for each channel. */
static bool read_channels(flat_table options, int slot, float values[3]) {
  flat_vector stored = flat_items(options, slot, sizeof(float));
  if (stored.count != 1 && stored.count != 3) return false;
  for (size_t i = 0; i < 3; i++) {
    memcpy(&values[i], stored.items + i % stored.count * sizeof(float), sizeof(float));
    if (!isfinite(values[i]) || (slot == NORMALIZATION_STD && values[i] == 0)) return false;
  }
  return true;
}

static void read_scaling(flat_table port, port_note *note) {
  flat_vector units = flat_items(port, PORT_PROCESS_UNITS, 4);
  for (size_t i = 0; i < units.count && !note->has_scaling; i++) {
    flat_table unit = flat_table_at(units, i), options = flat_child(unit, UNIT_OPTIONS);
    note->has_scaling = flat_int8(unit, UNIT_TAG) == NORMALIZATION_TAG &&
                        read_channels(options, NORMALIZATION_MEAN, note->scaling.mean) &&
                        read_channels(options, NORMALIZATION_STD, note->scaling.std);
  }
}

static ulna_status read_sample_rate(module *m, flat_table port) {
  flat_table content = flat_child(port, PORT_CONTENT);
  if (flat_int8(content, CONTENT_TAG) != AUDIO_TAG) return NULL;
  char digits[sizeof "-2147483648"];
  int size = snprintf(digits, sizeof digits, "%d",
                      (int)flat_int32(flat_child(content, CONTENT_PROPERTIES), AUDIO_SAMPLE_RATE));
  return module_add_metadata(m, (text){"sample_rate", sizeof "sample_rate" - 1},
                             (text){digits, (size_t)size}, true);
}

ulna_status tflite_read_metadata(tflite_reader *r, port_note *notes, size_t input_count,
                                 size_t output_count) {
  flat_vector entries = flat_items(r->model, MODEL_METADATA, 4), bytes = {0};
  for (size_t i = 0; i < entries.count && !bytes.count; i++) {
    flat_table entry = flat_table_at(entries, i);
    uint32_t buffer = (uint32_t)flat_int32(entry, ENTRY_BUFFER);
    if (flat_starts_with(flat_items(entry, ENTRY_NAME, 1), "TFLITE_METADATA") &&
        buffer < r->buffers.count)
      TRY(tflite_read_buffer(r, buffer, &bytes));
  }
  if (!bytes.count) return NULL;
  flat_buffer metadata = flat_open(bytes.items, bytes.count);
  flat_buffer zip = flat_open(r->file.bytes, r->file.size);
  flat_table subgraph = flat_table_at(flat_items(flat_root(&metadata), METADATA_SUBGRAPHS, 4), 0);
  flat_vector inputs = flat_items(subgraph, METADATA_INPUTS, 4);
  flat_vector outputs = flat_items(subgraph, METADATA_OUTPUTS, 4);
  for (size_t i = 0; i < input_count; i++) read_scaling(flat_table_at(inputs, i), &notes[i]);
  for (size_t i = 0; i < output_count; i++)
    TRY(read_labels(r->module, &zip, flat_table_at(outputs, i), &notes[input_count + i]));
  return read_sample_rate(r->module, flat_table_at(inputs, 0));
}
