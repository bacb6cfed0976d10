/* Drives the hub for the Python tests, and prints the result as JSON.
 *
 *   hub_tool (resolve | pull | fetch | list | remove | is_name) [KEY=VALUE ...]
 *
 * The keys are name, file, cancel_after (bytes) and the fields of HubConfig. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "hub/hub.h"

typedef struct Watcher {
    uint64_t cancel_after, done, total;
} Watcher;

static bool watch(void *user, const char *file, uint64_t done, uint64_t total) {
    (void)file;
    Watcher *watcher = user;
    if (done > total) abort();
    watcher->done = done;
    watcher->total = total;
    return done < watcher->cancel_after;
}

static void print_log(void *user, int level, const char *line) {
    (void)user, (void)level;
    fprintf(stderr, "%s\n", line);
}

static const char *option(char **arguments, const char *key) {
    size_t size = strlen(key);
    for (; *arguments; arguments++)
        if (strncmp(*arguments, key, size) == 0 && (*arguments)[size] == '=') return *arguments + size + 1;
    return NULL;
}

static uint64_t number(char **arguments, const char *key, uint64_t fallback) {
    const char *text = option(arguments, key);
    return text ? strtoull(text, NULL, 10) : fallback;
}

static void add_text(Buffer *out, const char *key, const char *text) {
    buffer_printf(out, "\"%s\": ", key);
    json_write_string(out, str_from(text));
    buffer_add(out, STR(", "));
}

static bool list(const HubConfig *config, Buffer *out, Error *error) {
    Arena arena = {0};
    HubEntry *entries;
    size_t count;
    bool ok = hub_list(config, &arena, &entries, &count, error);
    buffer_add(out, STR("\"entries\": ["));
    for (size_t i = 0; i < count; i++) {
        buffer_add(out, i ? STR(", {") : STR("{"));
        add_text(out, "name", entries[i].name);
        add_text(out, "file", entries[i].file);
        add_text(out, "path", entries[i].path);
        buffer_printf(out, "\"bytes\": %" PRIu64 "}", entries[i].bytes);
    }
    buffer_add(out, STR("], "));
    arena_free(&arena);
    return ok;
}

static bool run(const HubConfig *config, char **arguments, Buffer *out, Error *error) {
    Str command = str_from(arguments[0]);
    const char *name = option(arguments, "name");
    if (str_is(command, "is_name")) return hub_is_name(name);
    if (str_is(command, "list")) return list(config, out, error);
    if (str_is(command, "remove")) {
        uint64_t freed;
        bool ok = hub_remove(config, name, &freed, error);
        buffer_printf(out, "\"freed\": %" PRIu64 ", ", freed);
        return ok;
    }
    Buffer path = {0};
    const char *file = option(arguments, "file");
    bool ok = str_is(command, "fetch")
                  ? hub_fetch(config, name, file, &path, error)
                  : hub_resolve(config, name, file, str_is(command, "pull"), &path, error);
    add_text(out, "path", path.data);
    buffer_free(&path);
    return ok;
}

int main(int count, char **arguments) {
    static const char *const codes[ERROR_CODE_COUNT] = {
        [ERROR_INVALID_ARGUMENT] = "invalid",
        [ERROR_NOT_FOUND] = "not_found",
        [ERROR_IO] = "io",
        [ERROR_DISK_FULL] = "disk_full",
        [ERROR_BAD_MODEL] = "bad_model",
        [ERROR_UNSUPPORTED] = "unsupported",
        [ERROR_NETWORK] = "network",
        [ERROR_ACCESS_DENIED] = "denied",
        [ERROR_RATE_LIMITED] = "rate_limited",
        [ERROR_CHECKSUM] = "checksum",
        [ERROR_BUSY] = "busy",
        [ERROR_CANCELLED] = "cancelled",
    };
    if (count < 2) return EXIT_FAILURE;
    arguments++;
    signal(SIGXFSZ, SIG_IGN); /* a limit on file sizes stands in for a full disk */
    Watcher watcher = {number(arguments, "cancel_after", UINT64_MAX)};
    HubConfig config = {
        .cache = option(arguments, "cache"),
        .endpoint = option(arguments, "endpoint"),
        .token = option(arguments, "token"),
        .ca_file = option(arguments, "ca_file"),
        .offline = number(arguments, "offline", 0),
        .progress = watch,
        .user = &watcher,
        .log = {print_log},
        .stall_seconds = (uint32_t)number(arguments, "stall_seconds", 0),
        .retry_ms = (uint32_t)number(arguments, "retry_ms", 0),
    };
    Buffer out = {0};
    Error error = {0};
    bool ok = run(&config, arguments, &out, &error);
    add_text(&out, "code", codes[error.code]);
    add_text(&out, "message", error.message);
    add_text(&out, "remedy", error.remedy);
    printf("{%s\"progress\": [%" PRIu64 ", %" PRIu64 "], \"ok\": %s}\n", buffer_str(&out).data, watcher.done,
           watcher.total, ok ? "true" : "false");
    buffer_free(&out);
    return EXIT_SUCCESS;
}
