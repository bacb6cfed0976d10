#include "hub/pull.h"

bool pull_model(Repo *repo, Wish wish, Path *path, Error *error) {
    (void)wish;
    (void)path;
    error_set(error, ERROR_UNSUPPORTED, "cannot download %s: this build has no downloader", repo->name);
    return fail_remedy(error, "rebuild with libcurl and OpenSSL installed, or fetch it with `hf download`");
}
