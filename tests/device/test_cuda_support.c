/* The CUDA device takes every op of the harness, and refuses by name what it has no kernel for.
 */
#include "device/cuda/support.h"
#include "device/harness.h"
#include "support/check.h"

static void vast_rotation(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    builder_tap(&f->builder,
                op_hadamard(&f->builder, op_input(&f->builder, sizes[0]), (HadamardOp){sizes[0]}));
}

static bool supports(const Case *c, Error *error) {
    Fixture f = {0};
    builder_start(&f.builder, error);
    c->build(&f, FORMAT_F32, c->sizes);
    REQUIRE_OK(builder_finish(&f.builder, &f.program), *error);
    bool supported = cuda_supports(&f.program, error);
    fixture_free(&f);
    return supported;
}

int main(void) {
    Error error = {0};
    for (const Case *c = cases; c < cases + case_count; c++)
        if (!CHECK(supports(c, &error))) fprintf(stderr, "  %s: %s\n", c->name, error.message);
    for (const Case *c = sparse_cases; c < sparse_cases + sparse_case_count; c++) CHECK(supports(c, &error));
    CHECK(!supports(&(Case){"", vast_rotation, {1 << 15}}, &error));
    CHECK(error.code == ERROR_UNSUPPORTED && strstr(error.message, "Hadamard"));
    return check_result();
}
