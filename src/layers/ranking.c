/* Quickselect, partial quicksort and a heap, with few branches for random data to mispredict. */
#include "layers/ranking.h"

#define FEW 12

/* Puts each entry behind as many as beat it. */
static void sort_few(uint64_t *entries, size_t count) {
  uint64_t all[FEW];
  memcpy(all, entries, count * sizeof *all);
  for (size_t i = 0; i < count; i++) {
    size_t place = 0;
    for (size_t other = 0; other < count; other++) place += all[other] > all[i];
    entries[place] = all[i];
  }
}

/* The median of three entries at scrambled places, so that no ordinary order is a bad case. */
static size_t choose_pivot(const uint64_t *entries, size_t count) {
  uint64_t noise = (entries[0] ^ count) * UINT64_C(0x9e3779b97f4a7c15);
  size_t third = count / 3, a = (size_t)((noise >> 32) * third >> 32), b = a + third, c = b + third;
  if ((entries[a] > entries[b]) != (entries[a] > entries[c])) return a;
  return (entries[b] > entries[a]) != (entries[b] > entries[c]) ? b : c;
}

/* Puts one entry in its place, with the better ones before it, and returns that place. */
static size_t partition_entries(uint64_t *entries, size_t count) {
  size_t chosen = choose_pivot(entries, count), better = 0;
  uint64_t pivot = entries[chosen];
  entries[chosen] = entries[count - 1];
  for (size_t i = 0; i < count - 1; i++) {
    uint64_t entry = entries[i];
    entries[i] = entries[better];
    entries[better] = entry;
    better += entry > pivot;
  }
  entries[count - 1] = entries[better];
  entries[better] = pivot;
  return better;
}

uint64_t rank_select(uint64_t *entries, size_t count, size_t k) {
  while (count > FEW) {
    size_t place = partition_entries(entries, count);
    if (place + 1 == k) return entries[place];
    if (place >= k) {
      count = place;
    } else {
      entries += place + 1;
      count -= place + 1;
      k -= place + 1;
    }
  }
  sort_few(entries, count);
  return entries[k - 1];
}

void rank_sort(uint64_t *entries, size_t count, size_t k) {
  while (count > FEW && k) {
    size_t place = partition_entries(entries, count), after = count - place - 1;
    /* Recursing into the smaller side bounds the depth. */
    if (place + 1 >= k || place > after) {
      if (place + 1 < k) rank_sort(entries + place + 1, after, k - place - 1);
      count = place;
    } else {
      rank_sort(entries, place, place);
      entries += place + 1;
      count = after;
      k -= place + 1;
    }
  }
  if (k) sort_few(entries, count);
}

static void sink_entry(const rank_queue *q, size_t at, uint64_t entry) {
  uint64_t *entries = q->entries;
  for (size_t child, count = q->count; (child = 2 * at + 1) < count; at = child) {
    if (child + 1 < count) child += entries[child + 1] > entries[child];
    if (entries[child] < entry) break;
    entries[at] = entries[child];
  }
  entries[at] = entry;
}

void rank_queue_start(rank_queue *q) {
  for (size_t at = q->count / 2; at-- > 0;) sink_entry(q, at, q->entries[at]);
}

void rank_queue_replace(rank_queue *q, uint64_t entry) { sink_entry(q, 0, entry); }

void rank_queue_pop(rank_queue *q) {
  q->count--;
  sink_entry(q, 0, q->entries[q->count]);
}
