/* The plug-in's entry points, its factory, and the provider that this makes for each session. */
#include "provider/provider.h"

#include <stdlib.h>
#include <string.h>

#define NAME "UlnaExecutionProvider"
#define OPTION_PREFIX "ep.ulnaexecutionprovider." /* as ONNX Runtime forms it from the name */

typedef struct factory {
  OrtEpFactory base;
  const OrtApi *api;
} factory;

/* ---- The provider ---- */

void provider_log(const provider *p, ulna_log_level level, const char *message) {
  static const OrtLoggingLevel levels[] = {[ULNA_LOG_DEBUG] = ORT_LOGGING_LEVEL_VERBOSE,
                                           [ULNA_LOG_INFO] = ORT_LOGGING_LEVEL_INFO,
                                           [ULNA_LOG_WARNING] = ORT_LOGGING_LEVEL_WARNING,
                                           [ULNA_LOG_ERROR] = ORT_LOGGING_LEVEL_ERROR};
  p->api->ReleaseStatus(
      p->api->Logger_LogMessage(p->logger, levels[level], message, ORT_TSTR("ulna"), 0, NAME));
}

static void log_message(void *user, ulna_log_level level, const char *message) {
  provider_log(user, level, message);
}

static const char *ORT_API_CALL provider_name(const OrtEp *ep) {
  (void)ep;
  return NAME;
}

static OrtStatus *ORT_API_CALL get_capability(OrtEp *ep, const OrtGraph *graph,
                                              OrtEpGraphSupportInfo *claims) {
  const provider *p = (provider *)ep;
  region scratch = {.allocator = default_allocator()};
  ulna_status status = provider_claim(p, graph, claims, &scratch);
  region_clear(&scratch);
  return status_for_host(p->api, status);
}

static void ORT_API_CALL release_kernels(OrtEp *ep, OrtNodeComputeInfo **kernels, size_t count) {
  (void)ep;
  for (size_t i = 0; i < count; i++) {
    if (kernels[i]) kernel_destroy(kernels[i]);
    kernels[i] = NULL;
  }
}

static OrtStatus *ORT_API_CALL compile(OrtEp *ep, const OrtGraph **graphs, const OrtNode **fused,
                                       size_t count, OrtNodeComputeInfo **kernels,
                                       OrtNode **cached) {
  (void)cached;
  const provider *p = (provider *)ep;
  for (size_t i = 0; i < count; i++) {
    ulna_status status = kernel_create(p, graphs[i], fused[i], &kernels[i]);
    if (!status) continue;
    release_kernels(ep, kernels, i);
    return status_for_host(p->api, status);
  }
  return NULL;
}

/* ---- Its options ---- */

static ulna_status read_option(provider *p, const char *key, const char *value, int *threads) {
  char *end;
  long number = strtol(value, &end, 10);
  bool is_number = *value && !*end && number >= 0;
  if (strcmp(key, "backends") == 0)
    return (p->options.backends = region_text(&p->region, value, strlen(value))) ? NULL
                                                                                 : out_of_memory();
  if (strcmp(key, "threads") == 0) {
    *threads = (int)MIN(number, INT32_MAX);
    return is_number ? NULL
                     : bad_argument("option 'threads' takes a whole number, not '%s'", value);
  }
  if (strcmp(key, "float16") != 0)
    return bad_argument("there is no option '%s'; " NAME " has backends, float16 and threads", key);
  p->options.float16 = number;
  return is_number && number <= 1 ? NULL
                                  : bad_argument("option 'float16' takes 0 or 1, not '%s'", value);
}

static ulna_status start(provider *p, const OrtSessionOptions *session) {
  OrtKeyValuePairs *entries;
  const char *const *keys, *const *values;
  size_t count;
  HOST(p->api, GetSessionOptionsConfigEntries, session, &entries);
  p->api->GetKeyValuePairs(entries, &keys, &values, &count);
  ulna_runtime_options options = {.log = log_message, .log_user = p};
  ulna_status status = NULL;
  for (size_t i = 0; !status && i < count; i++)
    if (strncmp(keys[i], OPTION_PREFIX, strlen(OPTION_PREFIX)) == 0)
      status = read_option(p, keys[i] + strlen(OPTION_PREFIX), values[i], &options.threads);
  p->api->ReleaseKeyValuePairs(entries);
  return status ? status : ulna_runtime_create(&options, &p->options.runtime);
}

/* ---- The factory ---- */

static void ORT_API_CALL release_provider(OrtEpFactory *f, OrtEp *ep) {
  (void)f;
  provider *p = (provider *)ep;
  ulna_runtime_destroy(p->options.runtime);
  region_clear(&p->region);
}

static OrtStatus *ORT_API_CALL create_provider(OrtEpFactory *f,
                                               const OrtHardwareDevice *const *devices,
                                               const OrtKeyValuePairs *const *metadata,
                                               size_t device_count,
                                               const OrtSessionOptions *session,
                                               const OrtLogger *logger, OrtEp **ep) {
  (void)devices, (void)metadata, (void)device_count;
  const OrtApi *api = ((factory *)f)->api;
  region r = {.allocator = default_allocator()};
  provider *p = REGION_NEW(&r, provider, 1);
  if (!p) return status_for_host(api, out_of_memory());
  *p = (provider){.base = {.ort_version_supported = HOST_API_VERSION,
                           .GetName = provider_name,
                           .GetCapability = get_capability,
                           .Compile = compile,
                           .ReleaseNodeComputeInfos = release_kernels},
                  .api = api,
                  .logger = logger,
                  .region = r};
  ulna_status status = start(p, session);
  if (status) release_provider(f, &p->base);
  else *ep = &p->base;
  return status_for_host(api, status);
}

/* Tensors lie in the CPU's memory, whichever backend computes them. */
static OrtStatus *ORT_API_CALL choose_devices(OrtEpFactory *f,
                                              const OrtHardwareDevice *const *devices, size_t count,
                                              OrtEpDevice **chosen, size_t room,
                                              size_t *chosen_count) {
  const OrtApi *api = ((factory *)f)->api;
  *chosen_count = 0;
  for (size_t i = 0; room && i < count; i++) {
    if (api->HardwareDevice_Type(devices[i]) != OrtHardwareDeviceType_CPU) continue;
    OrtStatus *status = api->GetEpApi()->CreateEpDevice(f, devices[i], NULL, NULL, chosen);
    *chosen_count = !status;
    return status;
  }
  return NULL;
}

static OrtStatus *ORT_API_CALL no_data_transfer(OrtEpFactory *f, OrtDataTransferImpl **transfer) {
  (void)f;
  *transfer = NULL;
  return NULL;
}

static OrtStatus *ORT_API_CALL no_custom_domains(OrtEpFactory *f, size_t *count) {
  (void)f;
  *count = 0;
  return NULL;
}

static OrtStatus *ORT_API_CALL list_custom_domains(OrtEpFactory *f, OrtCustomOpDomain **domains,
                                                   size_t count) {
  (void)f, (void)domains, (void)count;
  return NULL;
}

#define CONSTANT(type, name, value)                                                                \
  static type ORT_API_CALL name(const OrtEpFactory *f) {                                           \
    (void)f;                                                                                       \
    return value;                                                                                  \
  }
CONSTANT(const char *, factory_name, NAME)
CONSTANT(const char *, vendor, "Ulna")
CONSTANT(const char *, version, ulna_version())
CONSTANT(uint32_t, vendor_id, 0)
CONSTANT(bool, has_streams, false)

ULNA_EXPORT OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *base,
                                         const OrtLogger *logger, OrtEpFactory **factories,
                                         size_t room, size_t *count);
ULNA_EXPORT OrtStatus *ReleaseEpFactory(OrtEpFactory *f);

OrtStatus *CreateEpFactories(const char *registered_name, const OrtApiBase *base,
                             const OrtLogger *logger, OrtEpFactory **factories, size_t room,
                             size_t *count) {
  (void)registered_name, (void)logger;
  const OrtApi *api = base->GetApi(HOST_API_VERSION);
  if (!api)
    return status_for_host(base->GetApi(1),
                           unsupported(NAME " needs ONNX Runtime 1.%d or later, not %s",
                                       HOST_API_VERSION, base->GetVersionString()));
  factory *f = room ? malloc(sizeof *f) : NULL;
  if (!f) return status_for_host(api, out_of_memory());
  *f = (factory){.base = {.ort_version_supported = HOST_API_VERSION,
                          .GetName = factory_name,
                          .GetVendor = vendor,
                          .GetSupportedDevices = choose_devices,
                          .CreateEp = create_provider,
                          .ReleaseEp = release_provider,
                          .GetVendorId = vendor_id,
                          .GetVersion = version,
                          .CreateDataTransfer = no_data_transfer,
                          .IsStreamAware = has_streams,
                          .GetNumCustomOpDomains = no_custom_domains,
                          .GetCustomOpDomains = list_custom_domains},
                 .api = api};
  factories[0] = &f->base;
  *count = 1;
  return NULL;
}

OrtStatus *ReleaseEpFactory(OrtEpFactory *f) {
  free(f);
  return NULL;
}
