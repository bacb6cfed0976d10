/* Any run of a view's rows, as bytes or as floats, is what plain indexing of its source gives. */
#include "base/size.h"
#include "checkpoint/views.h"
#include "device/harness.h"
#include "support/check.h"

static uint32_t draw(Fixture *f, uint32_t low, uint32_t high) {
    return low + random_below(&f->random, high - low + 1);
}

static float *floats_of(Fixture *f, const Matrix *m, uint32_t first, uint32_t count) {
    Error error;
    float *floats = ARENA_NEW(&f->weights, float, (size_t)count * m->inputs);
    REQUIRE(floats && m->file);
    REQUIRE_OK(matrix_read_floats(m, first, count, floats, &error), error);
    return floats;
}

/* Some are long enough on either side to need several buffers' worth. */
static void check_transposed(Fixture *f, Format format, uint32_t most_inputs, uint32_t most_outputs) {
    Matrix source = random_matrix(f, format, draw(f, 3, most_inputs), draw(f, 1, most_outputs), 1);
    uint32_t step = draw(f, 1, 3), column = draw(f, 0, step - 1);
    Matrix view = view_transposed(&f->weights, &source, column, step);
    REQUIRE(view.inputs == source.outputs && column + (view.outputs - 1) * step < source.inputs);
    CHECK(column + view.outputs * step >= source.inputs);
    uint32_t first = draw(f, 0, (view.outputs - 1) / 2), count = draw(f, 1, view.outputs - first);
    const float *all = floats_of(f, &source, 0, source.outputs), *got = floats_of(f, &view, first, count);
    bool same = true;
    for (size_t row = 0; row < count; row++)
        for (size_t i = 0; i < view.inputs; i++)
            same &= got[row * view.inputs + i] == all[i * source.inputs + column + (first + row) * step];
    CHECK(same);
}

static void check_stacked(Fixture *f, Format format) {
    enum { PARTS = 4 };
    uint32_t inputs = 32 * draw(f, 1, 90), rows = 0;
    Matrix parts[PARTS];
    for (size_t i = 0; i < PARTS; i++) {
        uint32_t run = draw(f, 1, 4), stride = run + draw(f, 0, 2), runs = draw(f, 1, 3);
        parts[i] = random_matrix(f, format, inputs, runs * stride, 1);
        parts[i].run = run;
        parts[i].stride = stride;
        rows += parts[i].outputs = runs * run;
    }
    Matrix view = view_stacked(&f->weights, parts, PARTS);
    REQUIRE(view.outputs == rows);
    uint32_t first = draw(f, 0, rows - 1), count = draw(f, 1, rows - first);
    const float *got = floats_of(f, &view, first, count);
    for (uint32_t i = 0; i < count; i++) {
        const Matrix *part = parts;
        uint32_t row = first + i;
        for (; row >= part->outputs; part++) row -= part->outputs;
        const float *want = floats_of(f, part, row, 1);
        bool same = true;
        for (size_t j = 0; j < inputs; j++) same &= got[(size_t)i * inputs + j] == want[j];
        CHECK(same);
    }
}

int main(void) {
    for (uint64_t seed = 0; seed < 40; seed++) {
        Fixture f = {.random = {seed}};
        Format format = seed % 2 ? FORMAT_F32 : FORMAT_BF16;
        check_transposed(&f, format, 200, 200);
        check_transposed(&f, format, 20000, 3);
        check_transposed(&f, format, 5, 20000);
        check_stacked(&f, seed % 3 ? format : FORMAT_Q8_0);
        fixture_free(&f);
    }
    return check_result();
}
