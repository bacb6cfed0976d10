// node runtime_layouts.mjs RUNTIME: what MiniCPM-V 4.7's browser runtime makes of the layouts on standard input.
import { readFileSync } from "node:fs";

const runtime = await import(`data:text/javascript;base64,${readFileSync(process.argv[2]).toString("base64")}`);
const { ids, vocabulary, layouts } = JSON.parse(readFileSync(0, "utf8"));
const marks = Object.keys(vocabulary).filter((mark) => mark.length > 1).map((mark) => mark.replaceAll("|", "\\|"));
const pieces = new RegExp(`${marks.join("|")}|[^]`, "g");

for (const { prompt, sizes } of layouts) {
    const images = sizes.map(([w, h]) => runtime.preprocessImage(new Uint8Array(3 * w * h), w, h));
    const tokens = runtime.expandImagePlaceholders(prompt, images).match(pieces).map((piece) => vocabulary[piece]);
    const grids = images.flatMap((image) => image.crops.map((crop) => [crop.h, crop.w]));
    const at = runtime.canvasPositions(tokens, grids, { ...runtime.MINICPMV, ...ids });
    console.log(...tokens.flatMap((token, i) => [token, at.t[i], at.h[i], at.w[i]]).map(String), `${at.nextPosition}`);
}
