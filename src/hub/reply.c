#include "hub/reply.h"

#include <inttypes.h>

#include "base/size.h"
#include "hub/name.h"

Reply reply_empty(void) {
    return (Reply){.range_start = -1, .wait = -1};
}

/* The number that follows the first `marker`, or -1. */
static int64_t number_after(Str text, Str marker) {
    size_t at = marker.size ? str_find(text, marker, 0) : 0, digits = 0;
    if (at == STR_NOT_FOUND) return -1;
    int64_t value = 0;
    for (at += marker.size; at < text.size && text.data[at] >= '0' && text.data[at] <= '9'; at++) {
        if (++digits > 18) return -1;
        value = 10 * value + (text.data[at] - '0');
    }
    return digits ? value : -1;
}

/* A server's words reach the terminal, so they are cut down to printable ASCII. */
static void copy_printable(char *out, size_t capacity, Str text) {
    size_t size = MIN(text.size, capacity - 1);
    for (size_t i = 0; i < size; i++)
        out[i] = text.data[i] >= ' ' && text.data[i] <= '~' ? text.data[i] : ' ';
    out[size] = '\0';
}

/* <url>; rel="prev", <url>; rel="next" */
static void read_links(Reply *reply, Str links) {
    for (size_t open = str_find(links, STR("<"), 0); open != STR_NOT_FOUND;) {
        size_t close = str_find(links, STR(">"), open);
        if (close == STR_NOT_FOUND) return;
        Str url = str_slice(links, open + 1, close);
        open = str_find(links, STR("<"), close);
        Str details = str_slice(links, close, MIN(open, links.size));
        if (str_find(details, STR("rel=\"next\""), 0) == STR_NOT_FOUND &&
            str_find(details, STR("rel=next"), 0) == STR_NOT_FOUND)
            continue;
        reply->next_too_long = url.size >= sizeof reply->next;
        copy_printable(reply->next, sizeof reply->next, url);
    }
}

void reply_read_header(Reply *reply, Str line) {
    if (str_find(line, STR("HTTP/"), 0) == 0) {
        int64_t status = number_after(line, STR(" "));
        *reply = reply_empty();
        reply->status = status > 0 && status < 1000 ? (unsigned)status : 0;
        return;
    }
    size_t colon = str_find(line, STR(":"), 0);
    if (colon == STR_NOT_FOUND) return;
    Str name = str_slice(line, 0, colon), value = str_trim(str_slice(line, colon + 1, line.size));
    if (name_equal(name, STR("content-range"))) reply->range_start = number_after(value, STR("bytes "));
    if (name_equal(name, STR("retry-after"))) reply->wait = number_after(value, STR(""));
    /* Every reply of the Hub has one, such as "api";r=0;t=55. */
    if (name_equal(name, STR("ratelimit")) && reply->status == 429 && reply->wait < 0)
        reply->wait = number_after(value, STR(";t="));
    if (name_equal(name, STR("x-error-code"))) copy_printable(reply->code, sizeof reply->code, value);
    if (name_equal(name, STR("x-error-message"))) copy_printable(reply->reason, sizeof reply->reason, value);
    if (name_equal(name, STR("link"))) read_links(reply, value);
}

void reply_read_refusal(Reply *reply, Str body) {
    body = str_trim(body);
    if (!reply->reason[0] && body.size && body.data[0] != '<')
        copy_printable(reply->reason, sizeof reply->reason, body);
}

bool fail_gated(const char *repo, bool sent_token, Error *error) {
    error_set(error, ERROR_ACCESS_DENIED, "%s is gated%s", repo,
              sent_token ? ", and your token has no access" : "");
    return fail_remedy(error, "accept its terms at https://huggingface.co/%s%s", repo,
                       sent_token ? " with the token's account" : ", and set HF_TOKEN");
}

static bool fail_rate_limited(const Reply *reply, bool sent_token, Error *error) {
    const char *token = sent_token ? "" : ", or set HF_TOKEN for a higher limit";
    error_set(error, ERROR_RATE_LIMITED, "the hub's rate limit is reached (HTTP 429)");
    if (reply->wait > 0) return fail_remedy(error, "try again in %" PRId64 " seconds%s", reply->wait, token);
    return fail_remedy(error, "try again in a few minutes%s", token);
}

bool reply_fail(const Reply *reply, const char *repo, const char *what, bool sent_token, Error *error) {
    unsigned status = reply->status;
    const char *colon = reply->reason[0] ? ": " : "";
    if (status == 429) return fail_rate_limited(reply, sent_token, error);
    if (strcmp(reply->code, "GatedRepo") == 0) return fail_gated(repo, sent_token, error);
    /* The Hub does not tell strangers whether a private repository exists: they get a 401 either way. */
    bool unknown = strcmp(what, repo) == 0 && (status == 404 || (status == 401 && !sent_token));
    if (unknown || strcmp(reply->code, "RepoNotFound") == 0) {
        error_set(error, ERROR_NOT_FOUND, "%s was not found on the hub", repo);
        return fail_remedy(error,
                           "check the name; if it is private, set HF_TOKEN to a token that may read it");
    }
    if (status == 404) {
        error_set(error, ERROR_NOT_FOUND, "the hub lists %s in %s but does not have it", what, repo);
        return fail_remedy(error, "try again: the repository may just have changed");
    }
    if (status == 401 && sent_token) {
        error_set(error, ERROR_ACCESS_DENIED, "the hub rejected your token (HTTP 401%s%s)", colon,
                  reply->reason);
        return fail_remedy(error, "set HF_TOKEN to a valid token, or log in again with `hf auth login`");
    }
    if (status == 401 || status == 403 || status == 451) {
        error_set(error, ERROR_ACCESS_DENIED, "access to %s was refused (HTTP %u%s%s)", repo, status, colon,
                  reply->reason);
        return fail_remedy(
            error, "check the name, that HF_TOKEN may read it, and that your proxy or mirror allows it");
    }
    error_set(error, ERROR_NETWORK, "cannot get %s (HTTP %u%s%s)", what, status, colon, reply->reason);
    return fail_remedy(error, "try again later; the download will resume");
}
