// A shader is some sections of these files, each of which starts at a line like the next. Before them come constants in
// capitals, and `Params`: where this launch's arrays lie, in words. `has_x` says whether it has an x.
//# common
struct Batch {
    rows: vec2u,      // those that take the decode kernels, and all
    selected: vec2u,  // the same
    replayed_row: u32,
    first_prefill_tile: u32,
    sequences_at: u32,
    selected_at: u32,
    tiles_at: u32,
    words: array<u32>,  // each row's sequence, then the arrays above
}

@group(0) @binding(0) var<uniform> at: Params;
@group(0) @binding(1) var<uniform> turn: u32;  // which of its dispatches this is
@group(0) @binding(2) var<storage> batch: Batch;
@group(0) @binding(3) var<storage> vectors: array<f32>;
@group(0) @binding(4) var<storage> slots: array<vec2u>;  // an expert's shard of the pool, and its place there
@group(0) @binding(5) var<storage> weights: array<u32>;
@group(0) @binding(6) var<storage, read_write> values: array<u32>;
@group(0) @binding(7) var<storage, read_write> state: array<u32>;

const NONE = 0xFFFFFFFFu;
const LOWEST = -1e30f;
const PAGE = 64u;

struct Sequence {
    first_row: u32,
    rows: u32,
    index: u32,
    slot: u32,
    pages_at: u32,
    scratch_page: u32,
    tentative: bool,
    block: bool,
    canvas: bool,
}

fn sequence(number: u32) -> Sequence {
    let i = batch.sequences_at + 7u * number;
    let flags = batch.words[i + 6u];
    return Sequence(batch.words[i], batch.words[i + 1u], batch.words[i + 2u], batch.words[i + 3u], batch.words[i + 4u],
                    batch.words[i + 5u], (flags & 1u) != 0u, (flags & 2u) != 0u, (flags & 4u) != 0u);
}

fn sequence_of(row: u32) -> Sequence {
    return sequence(batch.words[row]);
}

fn row_split() -> vec2u {
    return select(batch.rows, batch.selected, SELECTED);
}

fn load(i: u32) -> f32 {
    return bitcast<f32>(values[i]);
}

fn store(i: u32, x: f32) {
    values[i] = bitcast<u32>(x);
}

fn parts_of(total: u32, part: u32) -> u32 {
    return (total + part - 1u) / part;
}

// Infinities are not to be had, so exponents are kept in range.
fn power(x: f32) -> f32 {
    return exp(clamp(x, -87.0, 87.0));
}

fn sigmoid(x: f32) -> f32 {
    return 1.0 / (1.0 + power(-x));
}

// Near 1, a GPU's logarithm is too rough.
fn softplus(x: f32) -> f32 {
    let e = power(-abs(x));
    let s = e / (2.0 + e);
    let ss = s * s;
    return max(x, 0.0) + select(log(1.0 + e), 2.0 * s * (1.0 + ss * (1.0 / 3.0 + ss * (0.2 + ss / 7.0))), e < 0.3);
}

// The normal distribution's, by Abramowitz and Stegun's formula 7.1.26.
fn share_below(x: f32) -> f32 {
    let t = 1.0 / (1.0 + 0.231641888 * abs(x));
    let series = 0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)));
    let tail = 0.5 * t * series * power(-0.5 * x * x);
    return select(tail, 1.0 - tail, x > 0.0);
}

// `kind` is an Activation.
fn activate(x: f32, kind: u32) -> f32 {
    switch kind {
        case 0u: { return x * sigmoid(x); }
        case 1u: { return sigmoid(x); }
        case 2u: { return x * share_below(x); }
        case 3u: { return x * sigmoid(x * (1.59576912 + 0.0713548163 * x * x)); }
        case 4u: { return x * sigmoid(1.702 * x); }
        case 5u: { return max(x, 0.0) * max(x, 0.0); }
        case 6u: { return 2.0 * sigmoid(2.0 * x) - 1.0; }
        default: { return x; }
    }
}

//# reductions
var<workgroup> partials: array<f32, THREADS>;

// Over the workgroup, for every thread: the sum, or the largest.
fn reduce(own: f32, t: u32, largest: bool) -> f32 {
    workgroupBarrier();
    partials[t] = own;
    for (var width = THREADS / 4u; width > 0u; width /= 4u) {
        workgroupBarrier();
        if t < width {
            let p = vec4f(partials[t], partials[t + width], partials[t + 2u * width], partials[t + 3u * width]);
            partials[t] = select(p.x + p.y + (p.z + p.w), max(max(p.x, p.y), max(p.z, p.w)), largest);
        }
    }
    workgroupBarrier();
    return partials[0];
}

//# sums
// What the op's result is stored with.
fn plus_sums(y: f32, i: u32) -> f32 {
    var sum = y;
    if has_add0 { sum += load(at.add0 + i); }
    if has_add1 { sum += load(at.add1 + i); }
    return sum;
}
