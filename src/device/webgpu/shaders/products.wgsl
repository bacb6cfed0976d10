//# source
const GROUPS = (INPUTS + 31u) / 32u;

var<private> squares: f32;  // of the inputs that this thread has read

// A norm's factor is left for the result.
fn input(row: u32, i: u32) -> f32 {
    if INPUTS % 32u != 0u && i >= INPUTS { return 0.0; }
    var x = load(at.x + row * INPUTS + i);
    if NORMED { squares += x * x; }
    if has_norm { x *= vectors[at.norm + i]; }
    if has_input_gate { x *= activate(load(at.input_gate + row * INPUTS + i), INPUT_ACTIVATION); }
    return x;
}

//# product
// An item is a row, one part of a row, or a row's use of one expert.
const TILE = 16u;


var<workgroup> agreed_word: u32;

// Tells the compiler that all threads have the same.
fn agreed(word: u32, t: u32) -> u32 {
    if t == 0u { agreed_word = word; }
    return workgroupUniformLoad(&agreed_word);
}

// Where the weights start, or NONE for an expert that is not in this turn's shard.
fn matrix_at(part: u32, expert: u32) -> u32 {
    if !has_picks { return part * at.matrix; }
    let slot = slots[at.table + expert];
    return select(NONE, slot.y + at.matrix, slot.x == turn);
}

fn group_of(start: u32, output: u32, number: u32) -> Group {
    let unit = output / TILE * parts_of(GROUPS, 4u) + number / 4u;
    return load_group(start + unit * UNIT_WORDS * TILE + output % TILE, number % 4u);
}

fn inputs(item: u32, i: u32) -> vec4f {
    let row = item / ITEMS_AN_INPUT;
    return vec4f(input(row, i), input(row, i + 1u), input(row, i + 2u), input(row, i + 3u));
}

fn emit(item: u32, expert: u32, output: u32, product: f32, all_squares: f32) {
    let column = at.first_output + output;
    let i = item * WIDTH + column;
    var y = product * bitcast<f32>(at.factor);
    if NORMED { y *= inverseSqrt(all_squares / f32(INPUTS) + EPSILON); }
    if has_scales { y *= vectors[at.scales + expert]; }
    if has_bias { y += vectors[at.bias + expert * WIDTH + column]; }
    if has_gate || GATES_ITSELF {
        var both = vec2f(y, 1.0);
        if has_gate { both = vec2f(load(at.gate + select(i, item, ONE_GATE)), y); }
        if MOST_UP > 0.0 { both = vec2f(min(both.x, MOST_GATE), min(max(both.y, -MOST_UP), MOST_UP) + LIFT); }
        y = both.y * activate(both.x, ACTIVATION);
    }
    store(at.out + i, plus_sums(y, i));
}

//# matvec
const STAGED_GROUPS = 64u;
const SLICES = 16u;
var<workgroup> staged: array<vec4f, 8u * STAGED_GROUPS>;
var<workgroup> sums: array<vec2f, TILE * SLICES>;

// A workgroup takes one tile for one item, so an item's bits do not depend on its company. Each output's groups are dealt
// to SLICES threads.
@compute @workgroup_size(256)
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) t: u32) {
    let item = id.y * ITEMS_A_ROW + id.z;
    let output = id.x * TILE + t % TILE;
    var expert = 0u;
    if has_picks { expert = agreed(values[at.picks + 2u * item], t); }
    let start = matrix_at(id.z, expert);
    if start == NONE { return; }
    var sum = 0.0;
    for (var first = 0u; first < GROUPS; first += STAGED_GROUPS) {
        let count = min(GROUPS - first, STAGED_GROUPS);
        if first > 0u { workgroupBarrier(); }
        for (var i = t; i < 8u * count; i += 256u) { staged[i] = inputs(item, 32u * first + 4u * i); }
        workgroupBarrier();
        for (var number = t / TILE; number < count; number += SLICES) {
            let g = group_of(start, output, first + number);
            let x = 8u * number;
            let fours = quad(g, 0u) * staged[x] + quad(g, 1u) * staged[x + 1u] + quad(g, 2u) * staged[x + 2u] +
                        quad(g, 3u) * staged[x + 3u] + quad(g, 4u) * staged[x + 4u] + quad(g, 5u) * staged[x + 5u] +
                        quad(g, 6u) * staged[x + 6u] + quad(g, 7u) * staged[x + 7u];
            sum += fours.x + fours.y + (fours.z + fours.w);
        }
    }
    var total = vec2f(sum, squares);
    sums[t] = total;
    workgroupBarrier();
    if t < TILE {
        for (var slice = 1u; slice < SLICES; slice++) { total += sums[t + slice * TILE]; }
        sums[t] = total;
    }
    if NORMED { workgroupBarrier(); }
    if t >= TILE || output >= OUTPUTS { return; }
    for (var other = 1u; NORMED && other < TILE; other++) { total.y += sums[(t + other) % TILE].y; }
    emit(item, expert, output, total.x, total.y);
}
