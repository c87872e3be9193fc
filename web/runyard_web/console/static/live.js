// Keeps a page fresh by morphing it into a new copy, around whatever the user is doing.
(() => {
  const PAUSE_MS = 2000;
  const main = document.getElementById("main");
  const edited = new WeakSet();
  let timer, began;

  document.addEventListener("input", (event) => edited.add(event.target));
  document.addEventListener("reset", (event) => {
    for (const field of event.target.elements) edited.delete(field);
  });

  const isEdited = (node) => edited.has(node) && node.type !== "checkbox";
  const isSelected = (text) => !getSelection().isCollapsed && getSelection().containsNode(text, true);

  const callbacks = {
    beforeNodeMorphed(node) {
      if (!(node instanceof Element)) return !isSelected(node);
      // An open menu also keeps its items, or one could change just as it is clicked.
      return !(node.matches(":popover-open, [data-keep]") || isEdited(node));
    },
    beforeAttributeUpdated: (name) => name !== "open" && name !== "checked",
    beforeNodeRemoved(node) {
      const held = node.querySelector?.(":popover-open, [form=selection]:checked");
      if (held) node.classList.add("gone");
      return !held;
    },
  };

  htmx.defineExtension("morph", {
    isInlineSwap: (style) => style === "morph",
    handleSwap(style, target, fragment) {
      if (style !== "morph") return false;
      const menu = document.querySelector(":popover-open");
      const morphed = Idiomorph.morph(target, fragment.children, { callbacks });
      // Browsers without `moveBefore` close a menu whose row has moved.
      if (menu?.isConnected && !menu.matches(":popover-open")) menu.showPopover();
      return morphed;
    },
  });

  if (!main.hasAttribute("hx-get")) return;

  function refresh() {
    clearTimeout(timer);
    if (!document.hidden) htmx.trigger(main, "refresh");
  }

  main.addEventListener("htmx:beforeRequest", (event) => {
    if (event.target === main) began = performance.now();
  });
  main.addEventListener("htmx:afterRequest", (event) => {
    if (event.target !== main) return;
    clearTimeout(timer);
    // A page that is slow to make asks less often.
    timer = setTimeout(refresh, Math.max(PAUSE_MS, 10 * Math.min(performance.now() - began, 3000)));
  });
  for (const name of ["htmx:afterOnLoad", "htmx:sendError"]) {
    main.addEventListener(name, (event) => {
      if (event.target === main) document.getElementById("stale").hidden = event.detail.xhr.status === 200;
    });
  }
  document.addEventListener("visibilitychange", refresh);
  document.addEventListener("acted", refresh);
  timer = setTimeout(refresh, PAUSE_MS);
})();
