// Actions, menus, the selection of jobs, and the two preferences that the server renders by.
(() => {
  const one = (selector) => document.querySelector(selector);
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const on = (name, listener) => document.addEventListener(name, listener);
  const remember = (name, value) => {
    document.cookie = `runyard_${name}=${value}; path=/; max-age=31536000; samesite=lax`;
  };

  remember("zone", Intl.DateTimeFormat().resolvedOptions().timeZone);

  on("htmx:configRequest", ({ detail }) => {
    detail.headers["X-CSRF-Token"] = document.body.dataset.csrf;
  });

  on("htmx:confirm", (event) => {
    const { question, elt, issueRequest } = event.detail;
    if (!question) return;
    event.preventDefault();
    const dialog = one("#confirm");
    // The page goes on changing behind the dialog, and the button may come to mean something else.
    const meaning = () => `${elt.getAttribute("hx-post")} ${elt.getAttribute("hx-vals")}`;
    const asked = meaning();
    one("#question").textContent = question;
    one("#confirm [value=yes]").textContent = elt.textContent;
    dialog.returnValue = "";
    dialog.onclose = () => {
      if (dialog.returnValue !== "yes") return;
      if (elt.isConnected && meaning() === asked) issueRequest(true);
      else complain("That changed while you were asked, so nothing was done.");
    };
    dialog.showModal();
  });

  // A refused action says why. A failed refresh leaves the page as it is.
  on("htmx:beforeSwap", ({ detail }) => {
    if (!detail.isError || detail.requestConfig.verb !== "post") return;
    if (detail.xhr.status === 500) complain("The server failed. Its log has the cause.");
    else Object.assign(detail, { shouldSwap: true, isError: false });
  });
  on("htmx:sendError", ({ detail }) => {
    if (detail.requestConfig.verb === "post") complain("The server did not answer.");
  });

  function complain(textContent) {
    const notice = Object.assign(document.createElement("p"), { textContent, role: "alert" });
    notice.className = "notice bad";
    one("#notices").replaceChildren(notice);
  }

  on("acted", ({ target }) => {
    one(":popover-open")?.hidePopover();
    target.closest("form")?.reset();
  });

  on("click", ({ target }) => {
    if (target.matches("button[data-theme]")) {
      remember("theme", (document.documentElement.dataset.theme = target.dataset.theme));
    }
    target.closest("#notices .notice")?.remove();
  });

  // A count or a dry run is only good for the form as it was then.
  on("input", ({ target: { form } }) => {
    if (!form?.querySelector("#verdict")) return;
    htmx.trigger(form, "htmx:abort");
    one("#verdict").replaceChildren();
  });

  function showSelection() {
    const bar = one("#selection");
    if (!bar) return;
    const ticked = all("[form=selection]:checked");
    const offered = new Set(ticked.flatMap((box) => box.dataset.may.split(" ")));
    if (offered.has("move")) offered.add("postpone");
    bar.hidden = !ticked.length;
    bar.querySelector("output").textContent = ticked.length;
    for (const button of all("[hx-post]", bar)) {
      button.disabled = !offered.has(button.getAttribute("hx-post").split("/").pop());
    }
    const every = one("#select-all");
    if (every) every.checked = ticked.length && !one("[form=selection]:not(:checked)");
  }

  on("change", ({ target }) => {
    if (target.id === "select-all") for (const box of all("[form=selection]")) box.checked = target.checked;
    showSelection();
  });
  on("reset", () => setTimeout(showSelection));
  on("htmx:afterSettle", showSelection);

  on("keydown", (event) => {
    const typing = event.target.matches("input:not([type=checkbox]), select, textarea");
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const menu = one(":popover-open");
    if (event.key === "Escape") one("#notices").replaceChildren();
    if (event.key === "Enter" && typing && event.target.form?.id === "selection") {
      event.preventDefault();
      event.target.nextElementSibling.click();
    } else if (event.key === "/" && !typing && one("[type=search]")) {
      event.preventDefault();
      one("[type=search]").focus();
    } else if (step && menu && !typing) {
      event.preventDefault();
      const items = all("a, button", menu);
      const at = items.indexOf(document.activeElement);
      items.at(at < 0 ? Math.min(step, 0) : (at + step) % items.length).focus();
    }
  });
})();
