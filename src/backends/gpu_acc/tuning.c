/* Timing a product's tiles, and remembering the fastest. */
#include <math.h>
#include <string.h>

#include "backends/gpu_acc/cache.h"
#include "backends/gpu_acc/plan.h"
#include "backends/gpu_acc/tiles.h"
#include "base/checksum.h"

enum { TIMED_RUNS = 8, MOST_RESULTS = 1 << 16 };

/* As it is stored. The key covers the device, the driver and the problem. */
typedef struct tuned {
  uint64_t key;
  uint8_t shape, column_bits, split_bits, level, unused[4];
} tuned;

struct gpu_tunings {
  LIST(tuned) results;
};

static ulna_status load_tunings(gpu_device *d) {
  struct gpu_tunings *all = REGION_NEW(&d->region, struct gpu_tunings, 1);
  if (!all) return out_of_memory();
  file_view file;
  const void *bytes;
  size_t size;
  if (d->settings.tuning_file && gpu_cache_read(d->settings.tuning_file, &file, &bytes, &size)) {
    all->results.count = all->results.capacity = MIN(size / sizeof(tuned), MOST_RESULTS);
    all->results.items = region_copy(&d->region, bytes, all->results.count * sizeof(tuned));
    file_unmap(&file);
    if (!all->results.items) return out_of_memory();
  }
  d->tunings = all;
  return NULL;
}

/* Its ports are all one scratch buffer, since only the time counts. */
static ulna_status bind_trial(gpu_planner *p, const gpu_launch *trial, cl_mem tables,
                              gpu_bound_kernel *bound) {
  gpu_device *d = p->device;
  gpu_program program = {trial->kernel, gpu_prelude_of(p, &p->region, trial)};
  if (!program.prelude) return out_of_memory();
  TRY(gpu_programs_get(d, &program, 1));
  TRY(gpu_bind(p, trial, program.handle, tables, bound));
  size_t size = 0, inputs = p->inputs.count;
  for (const size_t *i = trial->ports; i < trial->ports + trial->port_count; i++)
    size = MAX(size, (*i < inputs ? p->inputs.items[*i] : p->outputs.items[*i - inputs])->size);
  cl_mem scratch;
  TRY(gpu_spare_reserve(d, 0, size, &scratch));
  for (cl_uint i = 0; i < trial->port_count; i++)
    TRY(gpu_check(
        d->cl.SetKernelArg(bound->kernel, GPU_FIRST_PORT_ARGUMENT + i, sizeof(cl_mem), &scratch),
        "tuning"));
  return gpu_check(d->cl.Finish(d->queue), "tuning");
}

static ulna_status time_tile(gpu_planner *p, gpu_launch trial, gpu_tile tile, cl_mem tables,
                             double *seconds) {
  gpu_device *d = p->device;
  gpu_tile_apply(d, &trial, tile);
  gpu_bound_kernel bound = {0};
  ulna_status status = bind_trial(p, &trial, tables, &bound);
  /* From the end of the first run to the end of the last, so that it counts the gaps too. */
  cl_event ends[2] = {0};
  for (size_t i = 0; i <= TIMED_RUNS && !status; i++)
    status = gpu_check(gpu_enqueue(d, d->timed_queue, &bound, i % TIMED_RUNS ? NULL : &ends[i > 0]),
                       "tuning");
  cl_int finished = d->cl.Finish(d->timed_queue);
  *seconds = status ? 0 : gpu_seconds_between(d, ends[0], CL_PROFILING_COMMAND_END, ends[1]);
  for (size_t i = 0; i < COUNT_OF(ends) && ends[i]; i++) d->cl.ReleaseEvent(ends[i]);
  if (bound.kernel) d->cl.ReleaseKernel(bound.kernel);
  return status ? status : gpu_check(finished, "tuning");
}

/* Level 1 tries only what needs no other program. */
static bool is_worth_timing(int level, const gpu_tile *tiles, size_t index) {
  static const double slowest[] = {0, 1.5, 1.5, 4};
  return (level > 1 || tiles[index].shape == tiles[0].shape) &&
         tiles[index].nanoseconds <= slowest[level] * tiles[0].nanoseconds;
}

ulna_status gpu_tile_choose(gpu_planner *p, const gpu_launch *l, cl_mem tables, gpu_tile *chosen) {
  gpu_device *d = p->device;
  gpu_tile tiles[GPU_MOST_TILES];
  size_t count = gpu_tiles_for(d, l->problem, tiles);
  if (!count) return unsupported("no tile of a product fits the device");
  *chosen = tiles[0];
  if (!d->tunings) TRY(load_tunings(d));
  uint64_t key =
      checksum(l->problem, sizeof *l->problem, checksum(d->identity, strlen(d->identity), 0));
  int level = d->settings.tuning;
  for (size_t at = d->tunings->results.count; at-- > 0;) {
    const tuned *known = &d->tunings->results.items[at];
    for (size_t i = 0; known->key == key && known->level >= level && i < count; i++) {
      if (tiles[i].shape != known->shape || tiles[i].column_bits != known->column_bits ||
          tiles[i].split_bits != known->split_bits)
        continue;
      *chosen = tiles[i];
      return NULL;
    }
  }
  if (!level) return NULL;
  double best = INFINITY, seconds;
  for (size_t i = 0; i < count; i++) {
    if (!is_worth_timing(level, tiles, i)) continue;
    TRY(time_tile(p, *l, tiles[i], tables, &seconds));
    if (seconds >= 0.95 * best) continue; /* within the noise, the model's order stands */
    best = seconds;
    *chosen = tiles[i];
  }
  tuned result = {.key = key,
                  .shape = chosen->shape,
                  .column_bits = chosen->column_bits,
                  .split_bits = chosen->split_bits,
                  .level = (uint8_t)level};
  TRY(LIST_APPEND(&d->region, &d->tunings->results, result));
  if (d->settings.tuning_file)
    gpu_cache_write(d, d->settings.tuning_file, d->tunings->results.items,
                    d->tunings->results.count * sizeof result);
  return NULL;
}
