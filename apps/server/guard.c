/* Keeps out the pages of other sites, which a browser on this machine would otherwise let call the server. */
#include <arpa/inet.h>
#include <stdio.h>
#include <strings.h>

#include "base/size.h"
#include "server/service.h"

/* Ignoring case, and a slash that ends an item. */
static bool is_listed(const Names *list, const char *value) {
    size_t size = strlen(value);
    for (size_t i = 0; i < list->count; i++) {
        const char *item = list->items[i];
        if (strcmp(item, "*") == 0) return true;
        if (strncasecmp(item, value, size) == 0 && (!item[size] || strcmp(item + size, "/") == 0))
            return true;
    }
    return false;
}

/* DNS rebinding needs a name that the attacker's server answers for, which an address is not, nor are these.
 */
static bool is_safe_name(const char *name) {
    static const char *const local[] = {"localhost", "host.docker.internal", "host.containers.internal"};
    struct in6_addr address;
    return inet_pton(AF_INET, name, &address) == 1 || inet_pton(AF_INET6, name, &address) == 1 ||
           is_listed(&(Names){local, COUNT_OF(local)}, name);
}

bool guard_host(const ServerConfig *config, const char *host, Failure *failure) {
    if (!host) return true; /* no browser leaves it out */
    char name[256];
    bool bracketed = host[0] == '[';
    snprintf(name, sizeof name, "%.*s", (int)strcspn(host + bracketed, bracketed ? "]" : ":"),
             host + bracketed);
    if (is_safe_name(name) || strcasecmp(name, config->host) == 0 ||
        is_listed(&config->allowed_hosts, name) || is_listed(&config->allowed_hosts, host))
        return true;
    return failure_set(failure, STATUS_FORBIDDEN, "host_not_allowed",
                       "the Host header names \"%s\": start the server with --allow-host to be called that",
                       name);
}

bool guard_origin(const ServerConfig *config, const char *origin, const char *host, Failure *failure) {
    if (!origin || is_listed(&config->allowed_origins, origin)) return true;
    const char *authority = strstr(origin, "://");
    if (authority && host && strcasecmp(authority + 3, host) == 0) return true;
    return failure_set(failure, STATUS_FORBIDDEN, "origin_not_allowed",
                       "the Origin header names \"%.200s\": start the server with --allow-origin to admit it",
                       origin);
}

/* Takes as long wherever the first difference is. */
static bool is_key(Str given, Str key) {
    size_t difference = given.size ^ key.size;
    for (size_t i = 0; i < given.size; i++)
        difference |= (unsigned char)(given.data[i] ^ key.data[i % key.size]);
    return difference == 0;
}

bool guard_key(const ServerConfig *config, const char *authorization, const char *key, Failure *failure) {
    static const char scheme[] = "Bearer ";
    Str wanted = str_from(config->api_key);
    if (!wanted.size) return true;
    bool bearer = authorization && strncasecmp(authorization, scheme, strlen(scheme)) == 0;
    if (is_key(str_trim(str_from(bearer ? authorization + strlen(scheme) : "")), wanted) ||
        is_key(str_from(key), wanted))
        return true;
    return failure_set(failure, STATUS_UNAUTHORIZED, "invalid_api_key",
                       "the API key is %s: send it as \"Authorization: Bearer KEY\" or \"x-api-key: KEY\"",
                       authorization || key ? "wrong" : "missing");
}
