/* A stand-in for libnvidia-ml.so.1, which the real Python binding loads.

   Every answer is a file in the folder "answers" beside the library, read afresh at each call:
   answers/QUERY for the driver, answers/DEVICE/QUERY for a device. A file holds the value,
   "error CODE", "hang" or "sleep SECONDS". Without a file the query is not supported. A device's
   file "all" answers in place of each of its others. -DMINIMAL leaves only the oldest queries. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <libgen.h>
#include <poll.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, TIMEOUT = 10, VERSION_MISMATCH = 25, DRIVER = 0 };
typedef uintptr_t device; /* GPU i is i + 1, and its MIG instance m is 1000 * (i + 1) + m. */
typedef unsigned long long u64;
typedef struct { char legacy[16]; unsigned numbers[5]; char bus_id[32]; } pci_info;
typedef struct { unsigned cluster[4], status, clique; unsigned char state; } fabric_info;
typedef struct { unsigned version; fabric_info info; unsigned health; } fabric_info_v2;
typedef struct { unsigned id, scope; u64 times[2]; unsigned type, status; u64 value; } field;
typedef struct { device source; u64 type, data; unsigned instances[2]; } event;

static char folder[4096];

__attribute__((constructor)) static void find_answers(void) {
    Dl_info self;
    dladdr(find_answers, &self);
    char target[2048] = ""; /* A pod loads it through a link. */
    if (readlink(self.dli_fname, target, sizeof target - 1) < 0) strcpy(target, self.dli_fname);
    snprintf(folder, sizeof folder, "%s/answers", dirname(target));
}

static FILE *open_answer(device of, const char *query) {
    char path[8192];
    if (of == DRIVER) snprintf(path, sizeof path, "%s/%s", folder, query);
    else snprintf(path, sizeof path, "%s/%lu/%s", folder, of, query);
    return fopen(path, "r");
}

static int ask(device of, const char *query, const char *format, ...) {
    char line[256] = "";
    FILE *file = of == DRIVER ? NULL : open_answer(of, "all");
    if (!file && !(file = open_answer(of, query))) return NOT_SUPPORTED;
    fgets(line, sizeof line, file);
    fclose(file);
    int code;
    if (sscanf(line, "error %d", &code) == 1) return code;
    if (!strcmp(line, "crash")) abort();
    if (sscanf(line, "sleep %d", &code) == 1) sleep(code);
    while (!strcmp(line, "hang")) pause();
    va_list values;
    va_start(values, format);
    vsscanf(line, format, values);
    va_end(values);
    return SUCCESS;
}

int nvmlInitWithFlags(unsigned flags) { return ask(DRIVER, "init", ""); }
int nvmlDeviceGetCount_v2(unsigned *count) { return ask(DRIVER, "count", "%u", count); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, device *gpu) {
    return ask(*gpu = index + 1, "handle", "");
}
int nvmlDeviceGetPciInfo_v3(device d, pci_info *info) { return ask(d, "address", "%31s", info->bus_id); }
int nvmlDeviceGetUUID(device d, char *uuid, unsigned size) { return ask(d, "uuid", "%95s", uuid); }
int nvmlDeviceGetName(device d, char *name, unsigned size) { return ask(d, "name", "%95[^\n]", name); }
int nvmlDeviceGetMemoryInfo(device d, u64 *total) { return ask(d, "memory", "%llu", total); }

#ifndef MINIMAL
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return ask(DRIVER, "version", "%79s", text); }
int nvmlDeviceGetMinorNumber(device d, unsigned *minor) { return ask(d, "minor", "%u", minor); }
int nvmlDeviceGetCudaComputeCapability(device d, int *major, int *minor) {
    return ask(d, "capability", "%d.%d", major, minor);
}

int nvmlDeviceGetMigMode(device d, unsigned *now, unsigned *next) { return ask(d, "mig_mode", "%u", now); }
int nvmlDeviceGetMaxMigDeviceCount(device d, unsigned *count) { return *count = 7, SUCCESS; }
int nvmlDeviceGetMigDeviceHandleByIndex(device d, unsigned index, device *instance) {
    return ask(*instance = 1000 * d + index, "handle", "");
}
int nvmlDeviceGetGpuInstanceId(device d, unsigned *id) { return ask(d, "gpu_instance", "%u", id); }
int nvmlDeviceGetComputeInstanceId(device d, unsigned *id) { return ask(d, "compute_instance", "%u", id); }

/* A link's file is "ADDRESS KIND". */
static int ask_link(device d, unsigned link, const char *format, void *value) {
    char query[32];
    snprintf(query, sizeof query, "link%u", link);
    return ask(d, query, format, value);
}
int nvmlDeviceGetNvLinkState(device d, unsigned link, unsigned *active) {
    return *active = 1, ask_link(d, link, "", NULL);
}
int nvmlDeviceGetNvLinkRemotePciInfo_v2(device d, unsigned link, pci_info *info) {
    return ask_link(d, link, "%31s", info->bus_id);
}
int nvmlDeviceGetNvLinkRemoteDeviceType(device d, unsigned link, unsigned *kind) {
    return ask_link(d, link, "%*s %u", kind);
}

int nvmlDeviceGetGpuFabricInfo(device d, fabric_info *f) {
    return ask(d, "fabric", "%hhu %u %u %u", &f->state, &f->status, f->cluster, &f->clique);
}
int nvmlDeviceGetGpuFabricInfoV(device d, fabric_info_v2 *f) {
    if (f->version != (2 << 24 | sizeof *f)) return VERSION_MISMATCH;
    return ask(d, "fabric_health", "%u", &f->health) ?: nvmlDeviceGetGpuFabricInfo(d, &f->info);
}
int nvmlDeviceGetP2PStatus(device d, device other, unsigned capability, unsigned *status) {
    return capability == 2 ? ask(d, "p2p_status", "%u", status) : NOT_SUPPORTED;
}

/* The file "clock_events_once" answers a single call. */
int nvmlDeviceGetCurrentClocksEventReasons(device d, u64 *reasons) {
    char path[8192];
    snprintf(path, sizeof path, "%s/%lu/clock_events_once", folder, d);
    if (!ask(d, "clock_events_once", "%llu", reasons)) return unlink(path), SUCCESS;
    return ask(d, "clock_events", "%llu", reasons);
}
int nvmlDeviceGetTemperature(device d, unsigned sensor, unsigned *degrees) {
    return ask(d, "temperature", "%u", degrees);
}
int nvmlDeviceGetTemperatureThreshold(device d, unsigned kind, unsigned *degrees) {
    const char *names[] = {"shutdown_limit", "slowdown_limit", "memory_limit", "gpu_limit"};
    return kind < 4 ? ask(d, names[kind], "%u", degrees) : NOT_SUPPORTED;
}
int nvmlDeviceGetMarginTemperature(device d, int *versioned) { return ask(d, "margin", "%d", versioned + 1); }

int nvmlDeviceGetRemappedRows(device d, unsigned *fixed, unsigned *bad, unsigned *pending, unsigned *failed) {
    return ask(d, "remapping", "%u %u", pending, failed);
}
int nvmlDeviceGetRetiredPagesPendingStatus(device d, unsigned *pending) {
    return ask(d, "retirement_pending", "%u", pending);
}
int nvmlDeviceGetTotalEccErrors(device d, unsigned uncorrected, unsigned lifetime, u64 *count) {
    return uncorrected && !lifetime ? ask(d, "uncorrected_errors", "%llu", count) : NOT_SUPPORTED;
}
int nvmlDeviceGetFieldValues(device d, int count, field *f) {
    const char *query = f->id == 230 ? "recovery_action" : f->id == 82 ? "memory_temperature" : "none";
    f->status = ask(d, query, "%llu", &f->value);
    return SUCCESS;
}

/* The file "event" is "DEVICE TYPE DATA", and is removed once delivered. The wait sleeps until
   an answer is written, so that the idle benchmark does not charge the daemon for our polling. */
static u64 registered[1000];
static struct pollfd written = {.events = POLLIN};
int nvmlEventSetCreate(void **set) {
    written.fd = inotify_init1(IN_CLOEXEC);
    inotify_add_watch(written.fd, folder, IN_MOVED_TO);
    return *set = registered, SUCCESS;
}
int nvmlDeviceRegisterEvents(device d, u64 types, void *set) { return registered[d] = types, SUCCESS; }
int nvmlEventSetWait_v2(void *set, event *e, unsigned milliseconds) {
    char path[8192], notices[4096];
    snprintf(path, sizeof path, "%s/event", folder);
    do {
        if (!ask(DRIVER, "event", "%lu %llu %llu", &e->source, &e->type, &e->data))
            if (registered[e->source] & e->type) return unlink(path), SUCCESS;
    } while (poll(&written, 1, milliseconds) > 0 && read(written.fd, notices, sizeof notices) > 0);
    return TIMEOUT;
}
#endif
