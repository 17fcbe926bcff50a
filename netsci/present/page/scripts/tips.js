// The tooltip. An element has its text in `data-tip`, or a method `tipAt` that gives one for a pointer's place.

export function startTips() {
  const tip = document.getElementById("tip");
  function show(event) {
    const target = document.elementFromPoint(event.clientX, event.clientY)?.closest("[data-tip]");
    const text = target?.tipAt ? target.tipAt(event) : target?.dataset.tip;
    tip.hidden = !text;
    if (!text) return;
    tip.textContent = text;
    tip.style.left = "0";
    const left = Math.min(event.clientX + 12, document.documentElement.clientWidth - tip.offsetWidth - 4);
    const isLow = event.clientY + 20 + tip.offsetHeight > innerHeight;
    tip.style.left = `${Math.max(0, left)}px`;
    tip.style.top = `${isLow ? event.clientY - tip.offsetHeight - 10 : event.clientY + 16}px`;
  }
  document.addEventListener("pointermove", show);
  document.addEventListener("click", show);
  for (const kind of ["scroll", "keydown"]) document.addEventListener(kind, () => (tip.hidden = true), true);
}
