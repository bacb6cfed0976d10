/* The CUDA device refuses by name just those cases of the harness that it has no kernels for. */
#include "base/size.h"
#include "device/cuda/support.h"
#include "device/harness.h"
#include "support/check.h"

/* By the start of a case's name. */
static const struct {
    const char *name, *lacked;
} refusals[] = {
    {"hadamard", "Hadamard"},
    {"attention int8", "--kv-dtype"},
    {"attention fp", "--kv-dtype"},
    {"layer norm", "scale"},
    {"activations", "activate"},
    {"bidirectional", "bidirectional attention"},
    {"encoder block", "input"},
    {"window", "sliding windows"},
    {"mamba", "a convolution with a bias"},
    {"parts", "slice"},
    {"routing", "routing"},
    {"other experts", "experts other than SwiGLU"},
};

static const char *expected_refusal(const Case *c) {
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        if (strncmp(c->name, refusals[i].name, strlen(refusals[i].name)) == 0) return refusals[i].lacked;
    return NULL;
}

int main(void) {
    for (const Case *c = cases; c < cases + case_count; c++) {
        Fixture f = {0};
        Error error = {0};
        builder_start(&f.builder, &error);
        c->build(&f, FORMAT_F32, c->sizes);
        REQUIRE_OK(builder_finish(&f.builder, &f.program), error);
        const char *lacked = expected_refusal(c);
        bool supported = cuda_supports(&f.program, &error);
        if (!CHECK(lacked ? !supported && error.code == ERROR_UNSUPPORTED && strstr(error.message, lacked)
                          : supported))
            fprintf(stderr, "  %s: %s\n", c->name, error.message);
        fixture_free(&f);
    }
    return check_result();
}
