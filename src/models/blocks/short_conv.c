#include "models/blocks/blocks.h"

ValueId short_conv_block(const Trunk *trunk, uint32_t taps, ValueId x) {
    Loader *loader = trunk->loader;
    Builder *b = &loader->builder;
    uint32_t width = trunk->width;
    Linear all = load_linear(loader, (Weight){"shortconv.in_proj", "conv.in_proj"}, width, 3 * width);
    ValueId before = project(loader, x, linear_rows(loader, all, 0, width));
    ValueId gated =
        op_gate(b, project(loader, x, linear_rows(loader, all, 2 * width, width)), before, ACTIVATION_NONE);
    ValueId after = project(loader, x, linear_rows(loader, all, width, width));

    ConvOp conv = {.taps = taps, .activation = ACTIVATION_NONE};
    conv.weight = load_vector(loader, (Weight){"shortconv.conv.weight", "conv.conv.weight"}, taps, width);
    conv.bias = load_optional_vector(loader, (Weight){"shortconv.conv.bias", "conv.conv.bias"}, width, 1);
    if (conv.bias) export_refuse(loader, "its conv_bias");
    ValueId mixed = op_gate(b, op_conv(b, gated, conv), after, ACTIVATION_NONE);
    return project(loader, mixed,
                   load_linear(loader, (Weight){"shortconv.out_proj", "conv.out_proj"}, width, width));
}
