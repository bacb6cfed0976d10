// The products of prefill rows.
//# tiles
// A workgroup takes 64 outputs of 64 items, which for an expert are one of the runs that `sort` has made. A thread has every
// sixteenth of each.
struct Tile {
    expert: u32,
    first_item: u32,
    count: u32,
    start: u32,  // of its weights, or NONE if there is nothing to do
}

fn tile_of(id: vec3u, t: u32) -> Tile {
    var tile = Tile(0u, row_split().x + 64u * id.y, min(row_split().y - row_split().x - 64u * id.y, 64u), NONE);
    if has_picks {
        let run = agreed(values[at.runs + 2u * id.y], t);
        tile = Tile(run >> 8u, values[at.runs + 2u * id.y + 1u], run & 255u, NONE);
    }
    if tile.count > 0u { tile.start = matrix_at(id.z, tile.expert); }
    return tile;
}

fn item_on(tile: Tile, line: u32, part: u32) -> u32 {
    let i = tile.first_item + min(line, tile.count - 1u);
    if has_picks { return values[at.order + i]; }
    return i * ITEMS_A_ROW + part;
}

fn emit_line(tile: Tile, id: vec3u, t: u32, line: u32, products: vec4f, all_squares: f32) {
    for (var j = 0u; j < 4u; j++) {
        let output = 64u * id.x + t % 16u + 16u * j;
        if line < tile.count && output < OUTPUTS { emit(item_on(tile, line, id.z), tile.expert, output, products[j], all_squares); }
    }
}

//# gemm
// Both are [quad][line], for sixteen inputs of 64 outputs and of 64 items.
var<workgroup> weight_lines: array<vec4f, 256>;
var<workgroup> input_lines: array<vec4f, 256>;

// An expert's run is often short.
fn multiply_lines(t: u32, count: u32) -> mat4x4f {
    var sums = mat4x4f();
    workgroupBarrier();
    for (var i = 0u; i < 256u; i += 64u) {
        let output = i + t % 16u;
        let item = i + t / 16u;
        let w = mat4x4f(weight_lines[output], weight_lines[output + 16u], weight_lines[output + 32u], weight_lines[output + 48u]);
        sums[0] += input_lines[item] * w;
        if has_picks && count <= 16u { continue; }
        sums[1] += input_lines[item + 16u] * w;
        if has_picks && count <= 32u { continue; }
        sums[2] += input_lines[item + 32u] * w;
        sums[3] += input_lines[item + 48u] * w;
    }
    workgroupBarrier();
    return sums;
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) t: u32) {
    let tile = tile_of(id, t);
    if agreed(tile.start, t) == NONE { return; }
    let read_item = item_on(tile, t / 4u, id.z);
    let read_output = min(64u * id.x + t % 64u, OUTPUTS - 1u);
    var sums = mat4x4f();
    for (var number = 0u; number < GROUPS; number++) {
        let g = group_of(tile.start, read_output, number);
        for (var first = 0u; first < 8u; first += 4u) {
            weight_lines[t] = quad(g, first + t / 64u);
            if t / 4u < tile.count { input_lines[t % 4u * 64u + t / 4u] = inputs(read_item, 32u * number + 4u * (first + t % 4u)); }
            sums += multiply_lines(t, tile.count);
        }
    }
    input_lines[t].x = squares;
    workgroupBarrier();
    for (var i = 0u; i < 4u; i++) {
        let line = t / 16u + 16u * i;
        emit_line(tile, id, t, line, sums[i], input_lines[4u * line].x + input_lines[4u * line + 1u].x +
                                              input_lines[4u * line + 2u].x + input_lines[4u * line + 3u].x);
    }
}

//# narrowed
// A row of inputs in halves, scaled so that the largest is TOP. Then come the factor that undoes that, and its squares.
const TOP = 1024.0;

fn narrowed_at(row: u32) -> u32 {
    return at.narrowed + row * (16u * GROUPS + 2u);
}

//# narrow
const THREADS = 256u;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) t: u32) {
    let row = (row_split().x + id.y) * (ITEMS_A_ROW / ITEMS_AN_INPUT) + id.z;
    let out = narrowed_at(row);
    var largest = 1e-30;
    for (var i = t; i < INPUTS; i += THREADS) { largest = max(largest, abs(input(row, i))); }
    let factor = reduce(largest, t, true) / TOP;
    let all_squares = reduce(squares, t, false);
    for (var i = t; i < 16u * GROUPS; i += THREADS) {
        values[out + i] = pack2x16float(vec2f(input(row, 2u * i), input(row, 2u * i + 1u)) / factor);
    }
    if t < 2u { store(out + 16u * GROUPS + t, select(factor, all_squares, t == 1u)); }
}

//# gemm16
// A group's weights are scaled to within 1, so its 32 products cannot overflow a half. Groups are summed in floats.
// Both are [quad][line], for one group of 64 outputs and of 64 items.
var<workgroup> weight_lines: array<vec4h, 512>;
var<workgroup> input_lines: array<vec4h, 512>;
var<workgroup> bounds: array<f32, 64>;

// Each column has two partial sums of one output.
fn plus_products(s: mat4x2h, w: mat4x4h, x: vec4h) -> mat4x2h {
    return mat4x2h(fma(w[0].xy, x.xy, fma(w[0].zw, x.zw, s[0])), fma(w[1].xy, x.xy, fma(w[1].zw, x.zw, s[1])),
                   fma(w[2].xy, x.xy, fma(w[2].zw, x.zw, s[2])), fma(w[3].xy, x.xy, fma(w[3].zw, x.zw, s[3])));
}

fn widened(s: mat4x2h) -> vec4f {
    return vec4f(vec4h(s[0].x + s[0].y, s[1].x + s[1].y, s[2].x + s[2].y, s[3].x + s[3].y));
}

fn multiply_lines(t: u32, count: u32) -> mat4x4f {
    var a = mat4x2h();
    var b = mat4x2h();
    var c = mat4x2h();
    var d = mat4x2h();
    workgroupBarrier();
    for (var i = 0u; i < 512u; i += 64u) {
        let output = i + t % 16u;
        let item = i + t / 16u;
        let w = mat4x4h(weight_lines[output], weight_lines[output + 16u], weight_lines[output + 32u], weight_lines[output + 48u]);
        a = plus_products(a, w, input_lines[item]);
        if has_picks && count <= 16u { continue; }
        b = plus_products(b, w, input_lines[item + 16u]);
        if has_picks && count <= 32u { continue; }
        c = plus_products(c, w, input_lines[item + 32u]);
        d = plus_products(d, w, input_lines[item + 48u]);
    }
    let bound = vec4f(bounds[t % 16u], bounds[t % 16u + 16u], bounds[t % 16u + 32u], bounds[t % 16u + 48u]);
    workgroupBarrier();
    return mat4x4f(widened(a) * bound, widened(b) * bound, widened(c) * bound, widened(d) * bound);
}

fn four_halves(i: u32) -> vec4h {
    return vec4h(vec4f(unpack2x16float(values[i]), unpack2x16float(values[i + 1u])));
}

@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) t: u32) {
    let tile = tile_of(id, t);
    if agreed(tile.start, t) == NONE { return; }
    let read_inputs = narrowed_at(item_on(tile, t / 4u, id.z) / ITEMS_AN_INPUT) + t % 4u * 2u;
    let read_output = min(64u * id.x + t % 64u, OUTPUTS - 1u);
    var sums = mat4x4f();
    for (var number = 0u; number < GROUPS; number++) {
        var g = group_of(tile.start, read_output, number);
        let bound = bound_of(g);
        g.scales /= bound;
        g.offsets /= bound;
        weight_lines[t] = vec4h(quad(g, t / 64u));
        weight_lines[t + 256u] = vec4h(quad(g, t / 64u + 4u));
        if t < 64u { bounds[t] = bound; }
        if t / 4u < tile.count {
            input_lines[t % 4u * 64u + t / 4u] = four_halves(read_inputs + 16u * number);
            input_lines[t % 4u * 64u + t / 4u + 256u] = four_halves(read_inputs + 16u * number + 8u);
        }
        sums += multiply_lines(t, tile.count);
    }
    for (var i = 0u; i < 4u; i++) {
        let line = t / 16u + 16u * i;
        let facts = narrowed_at(item_on(tile, line, id.z) / ITEMS_AN_INPUT) + 16u * GROUPS;
        emit_line(tile, id, t, line, sums[i] * load(facts), load(facts + 1u));
    }
}

//# sort
var<workgroup> counters: array<atomic<u32>, EXPERTS>;

// Orders the prefill rows' items by expert, and cuts them into runs of 64 or fewer: the expert and the length, then the
// start. The runs that are left over are empty.
@compute @workgroup_size(256)
fn main(@builtin(local_invocation_index) t: u32) {
    let items = row_split() * PICKS;
    for (var expert = t; expert < EXPERTS; expert += 256u) { atomicStore(&counters[expert], 0u); }
    workgroupBarrier();
    for (var i = items.x + t; i < items.y; i += 256u) { atomicAdd(&counters[values[at.picks + 2u * i]], 1u); }
    workgroupBarrier();
    if t == 0u {
        var run = 0u;
        var before = 0u;
        for (var expert = 0u; expert < EXPERTS; expert++) {
            let count = atomicExchange(&counters[expert], before);
            for (var taken = 0u; taken < count; taken += 64u) {
                values[at.runs + 2u * run] = (expert << 8u) | min(count - taken, 64u);
                values[at.runs + 2u * run + 1u] = before + taken;
                run++;
            }
            before += count;
        }
        for (; run < before / 64u + min(before, EXPERTS); run++) { values[at.runs + 2u * run] = 0u; }
    }
    workgroupBarrier();
    for (var i = items.x + t; i < items.y; i += 256u) {
        values[at.order + atomicAdd(&counters[values[at.picks + 2u * i]], 1u)] = i;
    }
}
