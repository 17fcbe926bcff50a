// Draws every figure, and again whenever the selection or the page's width changes.

import { alluvial } from "alluvial";
import { capitalised, html, replace } from "dom";
import { heads } from "heads";
import { image } from "image";
import { matrices } from "matrices";
import { molecule } from "molecule";
import { network } from "network";
import { data } from "parcels";
import { partners } from "partners";
import { profiles } from "profiles";
import { routes } from "routes";
import { hasScenes } from "scene";
import { choose, drawControls, onChoice, selection } from "selection";
import { sideBySide, thumbnails } from "study";
import { startTables } from "tables";
import { text } from "text";
import { startTips } from "tips";

const SPACES = { image, text, molecule, network };

function view() {
  const { key, name, about } = selection.view;
  return html("p", {}, html("strong", {}, `${capitalised(name)}. `), about, key === data.opening.key && ` ${data.opening.why}`);
}

const space = (room) => Object.keys(selection.scene.spaces).map((name) => SPACES[name](room));

// Each takes the width that it has, in pixels, and gives elements.
const FIGURES = { view, space, partners, heads, matrices, alluvial, routes, profiles, sideBySide, thumbnails };
const figures = [...document.querySelectorAll("figure")];

function draw() {
  if (hasScenes) drawControls(document.getElementById("controls"));
  for (const figure of figures) replace(figure, FIGURES[figure.dataset.figure](Math.floor(figure.getBoundingClientRect().width)));
}

startTips();
startTables();
onChoice(draw);
await choose(hasScenes ? { place: 0, view: data.opening.key } : {});
let width = document.body.clientWidth;
new ResizeObserver(() => {
  if (width === document.body.clientWidth) return;
  width = document.body.clientWidth;
  requestAnimationFrame(draw);
}).observe(document.documentElement);
document.body.dataset.drawn = "";
