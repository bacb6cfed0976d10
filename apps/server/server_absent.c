#include "server/server.h"

bool server_run(const ServerConfig *config, Error *error) {
    (void)config;
    error_set(error, ERROR_UNSUPPORTED, "this build has no server");
    return fail_remedy(error, "Install libmicrohttpd-dev, and build again with -DWEIR_SERVER=ON.");
}
