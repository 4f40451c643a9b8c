/* Asking Linux about affinity, control groups and the cores' capacities. */
#include "base/os/cores.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/sizes.h"

/* Linux rates Arm's big and little cores. Elsewhere, and on servers, asking only slows the
 * start. */
#if defined(__aarch64__) || defined(__arm__)
#define CORES_MAY_DIFFER true
#else
#define CORES_MAY_DIFFER false
#endif
#define MOST_UNEQUAL_CORES 32

/* Reads up to two numbers. One that is missing, or is "max", is left as it was. */
static void read_numbers(const char *folder, const char *name, long *first, long *second) {
  char path[PATH_MAX + 32], line[64];
  (void)snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (!file) return;
  char *end = line;
  long value = fgets(line, sizeof line, file) ? strtol(line, &end, 10) : 0;
  if (end != line) {
    *first = value;
    if (second) *second = strtol(end, NULL, 10);
  }
  (void)fclose(file);
}

/* The quota of one control group, in either version's files. */
static long quota_in(const char *folder) {
  long quota = 0, period = 0;
  read_numbers(folder, "cpu.max", &quota, &period);
  read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL);
  read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
  /* Rounded down: threads that spin past the quota would have the whole process throttled. */
  return quota > 0 && period > 0 ? MAX(quota / period, 1) : LONG_MAX;
}

/* The smallest quota of a group and those above it. */
static long quota_along(const char *root, const char *group) {
  char folder[PATH_MAX];
  (void)snprintf(folder, sizeof folder, "%s%s", root, strcmp(group, "/") ? group : "");
  long least = LONG_MAX;
  for (char *end = strchr(folder, '\0'); end; end = strrchr(folder + strlen(root), '/')) {
    *end = '\0';
    long quota = quota_in(folder);
    least = MIN(least, quota);
  }
  return least;
}

static long container_quota(void) {
  FILE *file = fopen("/proc/self/cgroup", "re");
  if (!file) return LONG_MAX;
  long least = LONG_MAX;
  char line[PATH_MAX / 2];
  while (fgets(line, sizeof line, file)) { /* "id:controllers:group" */
    line[strcspn(line, "\n")] = '\0';
    const char *group = strchr(line, '/');
    bool unified = strncmp(line, "0::", 3) == 0;
    if (!group ||
        !(unified || strstr(line, ":cpu,") || strstr(line, ":cpu:") || strstr(line, ",cpu:")))
      continue;
    long quota = quota_along(unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu", group);
    least = MIN(least, quota);
  }
  (void)fclose(file);
  return least;
}

int available_cores(void) {
  cpu_set_t set;
  long cores = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set) : 1;
  long quota = cores > 1 ? container_quota() : 1;
  return (int)MIN(cores, quota);
}

static int by_falling_size(const void *a, const void *b) {
  return (*(const long *)a < *(const long *)b) - (*(const long *)a > *(const long *)b);
}

double slowest_core_lag(int threads) {
  long capacities[MOST_UNEQUAL_CORES];
  int count = 0;
  cpu_set_t set;
  if (!CORES_MAY_DIFFER || sched_getaffinity(0, sizeof set, &set) != 0 ||
      CPU_COUNT(&set) > MOST_UNEQUAL_CORES)
    return 0;
  for (int cpu = 0; count < CPU_COUNT(&set); cpu++) {
    if (!CPU_ISSET(cpu, &set)) continue;
    char name[32];
    (void)snprintf(name, sizeof name, "cpu%d/cpu_capacity", cpu);
    capacities[count] = 0;
    read_numbers("/sys/devices/system/cpu", name, &capacities[count], NULL);
    if (capacities[count++] <= 0) return 0;
  }
  qsort(capacities, (size_t)count, sizeof *capacities, by_falling_size);
  double fastest = (double)capacities[0], slowest = (double)capacities[MIN(threads, count) - 1];
  return slowest > 0 ? fastest / slowest - 1 : 0;
}

#define FIRST_CORE "/sys/devices/system/cpu/cpu0"

/* The CPUs in a mask, which is hexadecimal words with commas between them. */
static size_t count_cpus(const char *path) {
  FILE *file = fopen(path, "re");
  size_t count = 0;
  for (char word[9]; file && fscanf(file, "%8[0-9a-f],", word) == 1;)
    count += (size_t)__builtin_popcountl(strtoul(word, NULL, 16));
  if (file) (void)fclose(file);
  return MAX(count, 1);
}

void find_caches(core_caches *caches) {
  long level1_kib = 0, level2_kib = 0;
  read_numbers(FIRST_CORE, "cache/index0/size", &level1_kib, NULL);
  read_numbers(FIRST_CORE, "cache/index2/size", &level2_kib, NULL);
  if (level1_kib <= 0 || level2_kib < level1_kib) return;
  *caches = (core_caches){(size_t)level1_kib << 10, (size_t)level2_kib << 10,
                          divide_up(count_cpus(FIRST_CORE "/cache/index2/shared_cpu_map"),
                                    count_cpus(FIRST_CORE "/topology/thread_siblings"))};
}
