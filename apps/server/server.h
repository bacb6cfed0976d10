/* The HTTP server. Each connection has a thread that only does network work; each reply has another, its
 * job, that makes the library's calls, any of which can take a minute. */
#pragma once

#include "protocol/request.h"

typedef struct Names {
    const char *const *items;
    size_t count;
} Names;

typedef struct ServerConfig {
    const char *host;
    uint16_t port;
    const char *api_key; /* NULL for none */
    Names allowed_hosts, allowed_origins;

    Names models; /* none serves what the store holds */
    /* For every model. `ram` and `vram` are shared among them, and `max_sessions` must be set. Its callbacks
     * are called from many threads. */
    weir_model_options loading;
    uint32_t max_pending;
    bool embeddings; /* one of `models` must make them */
    Preferences defaults;
    Str option_table; /* as JSON, with the values in force, for the page's settings */
    Log log;
} ServerConfig;

/* Serves until SIGINT or SIGTERM. */
bool server_run(const ServerConfig *config, Error *error);
