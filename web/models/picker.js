import { fill, h } from "../common/dom.js";
import { catalog, chooseModel, currentModel, modelsChanged } from "./catalog.js";

export function modelPicker() {
  const select = h("select", { "aria-label": "Model" });
  const light = h("span", { class: "light" });
  const element = h("div", { class: "picker", hidden: true }, light, select);
  select.onchange = () => chooseModel(select.value);
  modelsChanged.listen(() => {
    const current = currentModel();
    const names = catalog.models.map(({ name }) => name);
    // Replacing the options would close the list under the pointer.
    if (`${names}` !== `${[...select.options].map(({ value }) => value)}`)
      fill(select, names.map((value) => h("option", { value }, value)));
    select.value = current?.name ?? "";
    element.hidden = !current;
    light.classList.toggle("on", Boolean(current?.loaded));
    light.title = current?.loaded ? "Loaded" : "Loads with your next message";
  });
  return element;
}
