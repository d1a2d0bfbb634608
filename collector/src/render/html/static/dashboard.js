// Draws the figures that a page holds, and keeps its theme, its time range and its freshness.
"use strict";

/**
 * @typedef {Record<string, unknown>} Settings
 * @typedef {{ data: Settings[], layout: Settings }} Figure
 * @typedef {HTMLElement & { on(name: string, listener: (change: Settings) => void): void }} Plot
 * @typedef {object} Plotly
 * @property {(chart: Element, data: Settings[], layout: Settings, config: Settings) => Promise<Plot>} react
 * @property {(chart: Element) => void} purge
 */

(() => {
  const REFRESH_MS = 10_000;
  const CONFIRMED_MS = 6000;
  const PAPER_PX = 640;
  const root = document.documentElement;
  /** A saved report has plotly inline, and no collector behind it. */
  const plotlyUrl = document.currentScript?.dataset.plotly;
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  /** @type {Promise<Plotly> | undefined} */
  let loading;
  /** @type {WeakSet<Element>} */
  const listening = new WeakSet();
  let loads = 0;
  /** Counts the views that the reader asked for. A chart forgets its zoom with each, and takes the URL's. */
  let views = 1;
  let loadedAt = Date.now();
  /** Why the page is not fresh, apart from the reader's own pause. @type {"Offline" | "Held" | undefined} */
  let hindrance;

  /**
   * Reads a choice, or keeps one. Some browsers refuse storage to files.
   * @param {string} key
   * @param {string} [value]
   */
  function remembered(key, value) {
    try {
      if (value !== undefined) localStorage.setItem(`patchwatch.${key}`, value);
      return localStorage.getItem(`patchwatch.${key}`);
    } catch {
      return null;
    }
  }

  /** @returns {Promise<Plotly>} */
  function plotly() {
    const loaded = () => /** @type {Plotly} */ (Reflect.get(window, "Plotly"));
    loading ??= new Promise((resolve, reject) => {
      if (!plotlyUrl) return resolve(loaded());
      const script = Object.assign(document.createElement("script"), { src: plotlyUrl });
      script.addEventListener("load", () => resolve(loaded()));
      script.addEventListener("error", () => {
        loading = undefined;
        reject(new Error("the charts' script did not load"));
      });
      document.head.append(script);
    });
    return loading;
  }

  /**
   * The theme's value of a CSS variable.
   * @param {string} name
   */
  function colour(name) {
    const probe = document.body.appendChild(document.createElement("span"));
    probe.style.color = `var(${name})`;
    const value = getComputedStyle(probe).color;
    probe.remove();
    return value;
  }

  /**
   * The figure that follows a chart, in the theme's colours.
   * @param {Element} chart
   * @returns {Figure}
   */
  function figureOf(chart) {
    /** @type {Figure} */
    const { data, layout } = JSON.parse(chart.nextElementSibling?.textContent ?? "", (key, value) => {
      if (key === "colorscale") {
        return value.map((/** @type {[number, string]} */ [at, name]) => [at, colour(name)]);
      }
      return key.endsWith("color") ? colour(value) : value;
    });
    const axis = { gridcolor: colour("--grid"), zerolinecolor: colour("--faint"), zeroline: false, ticks: "", automargin: true };
    const spike = { spikecolor: colour("--faint"), spikethickness: -2, spikedash: "solid" };
    const tickformatstops = [
      { dtickrange: [null, 59_999], value: "%H:%M:%S" },
      { dtickrange: [60_000, 86_399_999], value: "%H:%M\n%b %-d" },
    ];
    const own = (/** @type {string} */ key) => /** @type {Settings} */ (layout[key] ?? {});
    return {
      data,
      layout: {
        font: { family: getComputedStyle(root).fontFamily, size: 11.5, color: colour("--quiet") },
        paper_bgcolor: "transparent",
        plot_bgcolor: "rgba(0,0,0,0)",
        hovermode: "x unified",
        hoverlabel: { bgcolor: colour("--card"), bordercolor: colour("--line"), font: { color: colour("--ink") }, namelength: -1 },
        showlegend: true,
        legend: { orientation: "h", x: 0, y: 1.03, yanchor: "bottom", uirevision: "kept" },
        uirevision: views,
        ...layout,
        margin: { l: 8, r: 12, t: 34, b: 8, pad: 4, ...own("margin") },
        xaxis: { ...axis, ...spike, showgrid: false, showline: true, linecolor: colour("--line"), tickangle: 0, ...(own("xaxis").type === "date" && { tickformatstops }), ...own("xaxis") },
        yaxis: { ...axis, ...own("yaxis") },
      },
    };
  }

  async function draw() {
    if (!document.querySelector(".chart")) return;
    const library = await plotly();
    for (const chart of document.querySelectorAll(".chart")) {
      // A refresh can replace the page while an earlier chart is being drawn.
      if (!chart.isConnected) continue;
      const { data, layout } = figureOf(chart);
      const setsRange = Boolean(plotlyUrl) && chart.hasAttribute("data-over-time");
      const range = setsRange ? undefined : new URL(location.href).searchParams.get(zoomKey(chart))?.split("~");
      if (range) layout.xaxis = { .../** @type {Settings} */ (layout.xaxis), range, autorange: false };
      offerReset(chart, Boolean(range));
      const config = { displayModeBar: false, showTips: false, responsive: true, doubleClick: plotlyUrl ? false : "reset" };
      const plot = await library.react(chart, data, layout, config);
      if (plotlyUrl && !listening.has(chart)) {
        listening.add(chart);
        plot.on("plotly_relayout", setsRange ? zoom : (change) => zoomAlone(chart, change));
      }
    }
  }

  /** Printing waits for no promise, so this uses plotly only if it is there already. */
  function drawForPaper() {
    const library = /** @type {Plotly | undefined} */ (Reflect.get(window, "Plotly"));
    for (const chart of document.querySelectorAll(".chart")) {
      const { data, layout } = figureOf(chart);
      void library?.react(chart, data, { ...layout, width: PAPER_PX, height: 250 }, { displayModeBar: false });
    }
  }

  /** @param {Element} chart */
  function zoomKey(chart) {
    return `zoom.${chart.ariaLabel?.toLowerCase().replace(/\W+/g, "-")}`;
  }

  /**
   * Keeps in the URL the range of a chart whose axis is not the page's time.
   * @param {Element} chart
   * @param {Settings} change
   */
  function zoomAlone(chart, change) {
    const ends = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    if (ends.includes(undefined)) return;
    const url = new URL(location.href);
    url.searchParams.set(zoomKey(chart), ends.join("~"));
    history.pushState(null, "", url);
    offerReset(chart, true);
  }

  /**
   * @param {Element} chart
   * @param {boolean} isZoomed
   */
  function offerReset(chart, isZoomed) {
    chart.parentElement?.querySelector(".unzoom")?.remove();
    if (!isZoomed) return;
    const url = new URL(location.href);
    url.searchParams.delete(zoomKey(chart));
    const link = Object.assign(document.createElement("a"), { className: "button unzoom", textContent: "Zoom out" });
    link.setAttribute("href", url.search || "?");
    chart.before(link);
  }

  /**
   * Puts a chart's new range in the URL, so that every chart is read again for it.
   * @param {Settings} change
   */
  function zoom(change) {
    const url = new URL(location.href);
    for (const [end, key] of ["from", "to"].entries()) {
      const time = change[`xaxis.range[${end}]`];
      if (typeof time !== "string") return;
      // plotly leaves out the parts of a time that are zero.
      const whole = time.replace(" ", "T").slice(0, 23);
      url.searchParams.set(key, `${whole}${"0000-01-01T00:00:00.000".slice(whole.length)}Z`.replace(".Z", "Z"));
    }
    void visit(url);
  }

  /** @param {URL} url */
  async function visit(url) {
    history.pushState(null, "", url);
    await load(true);
  }

  /**
   * Replaces the page with what its URL gives now.
   * @param {boolean} asked Whether the reader asked, and so is waiting.
   */
  async function load(asked) {
    const turn = ++loads;
    if (asked) {
      views++;
      document.querySelector("main")?.setAttribute("aria-busy", "true");
    }
    try {
      const reply = await fetch(location.href);
      const text = await reply.text();
      if (turn !== loads) return;
      if (reply.status === 401) return location.reload();
      const main = new DOMParser().parseFromString(text, "text/html").querySelector("main");
      if (!main || (!asked && reply.status >= 429)) throw new Error("no page came");
      hindrance = !asked && isInUse() ? "Held" : undefined;
      if (!hindrance) {
        loadedAt = Date.now();
        await swap(main);
      }
    } catch {
      if (turn !== loads) return;
      hindrance = "Offline";
      if (asked) await swap(unreachable());
    } finally {
      showState();
      if (turn === loads) document.querySelector("main")?.removeAttribute("aria-busy");
    }
  }

  /** What stands in for a view that did not load, so that the one before is not taken for it. */
  function unreachable() {
    const main = document.createElement("main");
    const textContent = "The collector did not answer, so this view is not shown. It is asked again every few seconds.";
    main.append(notice(textContent));
    return main;
  }

  /** @param {string} textContent */
  function notice(textContent) {
    return Object.assign(document.createElement("p"), { className: "notice", role: "alert", textContent });
  }

  /** @param {HTMLFormElement} form */
  function fieldsOf(form) {
    return new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  }

  /**
   * Sends an admin's form once. A refusal shows beside it, and leaves what was typed.
   * @param {HTMLFormElement} form
   * @param {string} action What its button says.
   */
  async function act(form, action) {
    if (form.ariaBusy) return;
    form.ariaBusy = "true";
    form.querySelector(".notice")?.remove();
    document.getElementById("done")?.remove();
    try {
      const reply = await fetch(form.action, { method: "POST", body: fieldsOf(form) });
      if (reply.status === 401) return location.reload();
      const main = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
      if (!reply.redirected) return form.append(notice(main?.querySelector("p")?.textContent ?? reply.statusText));
      if (new URL(reply.url).pathname !== location.pathname) return location.assign(reply.url);
      loads++;
      if (main) await swap(main);
      const done = Object.assign(document.createElement("p"), { id: "done", role: "status", textContent: `${action}: done.` });
      document.body.append(done);
      setTimeout(() => done.remove(), CONFIRMED_MS);
    } catch {
      form.append(notice("The collector did not answer. Reload the page to see whether this was done."));
    } finally {
      form.ariaBusy = null;
    }
  }

  /**
   * Keeps open what was open, and moves each chart over so that it does not flicker.
   * @param {HTMLElement} main
   */
  async function swap(main) {
    const old = document.querySelector("main");
    if (!old) return;
    const name = (/** @type {HTMLElement} */ part) => part.dataset.key ?? part.firstElementChild?.textContent?.replace(/[\d,]/g, "");
    const wasOpen = new Map([...old.querySelectorAll("details")].map((part) => [name(part), part.open]));
    for (const part of main.querySelectorAll("details")) part.open = wasOpen.get(name(part)) ?? part.open;
    const charts = new Map([...old.querySelectorAll(".chart")].map((chart) => [chart.ariaLabel, chart]));
    const scrolled = scrollY;
    for (const chart of main.querySelectorAll(".chart")) {
      chart.replaceWith(charts.get(chart.ariaLabel) ?? chart);
      charts.delete(chart.ariaLabel);
    }
    old.replaceWith(main);
    scrollTo(scrollX, scrolled);
    for (const chart of charts.values()) (await plotly()).purge(chart);
    await draw();
    // A chart's width can change with what stands beside it.
    dispatchEvent(new Event("resize"));
  }

  /** A refresh must not take away what the reader is typing, selecting or pointing at. */
  function isInUse() {
    const busy = "main :is(input:focus, select:focus, textarea:focus, :focus-visible, .chart:hover), .dragcover";
    const isEdited = [...document.querySelectorAll("input")].some((input) => input.form?.method === "post" && input.value !== input.defaultValue);
    return isEdited || Boolean(document.querySelector(busy)) || getSelection()?.isCollapsed === false;
  }

  function showState() {
    const state = remembered("paused") === "true" ? "Paused" : (hindrance ?? "Live");
    const seconds = Math.round((Date.now() - loadedAt) / 1000);
    const age = seconds < 120 ? `${seconds} s` : `${Math.round(seconds / 60)} min`;
    const button = document.getElementById("live");
    if (!button) return;
    button.dataset.state = state;
    const word = state === "Held" ? "Paused while in use" : state;
    button.textContent = state === "Live" && seconds < 30 ? word : `${word}, ${age} old`;
  }

  async function checkSession() {
    const reply = await fetch("/session").catch(() => undefined);
    if (reply?.status === 401) location.reload();
  }

  /** However slow a page is, refreshing takes at most a tenth of the collector's time. */
  async function keepFresh() {
    for (let took = 0; ; ) {
      await new Promise((resolve) => setTimeout(resolve, Math.max(REFRESH_MS, 10 * took)));
      const started = performance.now();
      // It asks even while in use, so that a session which has ended loses its page.
      if (!document.hidden) await (remembered("paused") === "true" ? checkSession() : load(false));
      took = Math.min(performance.now() - started, 60_000);
    }
  }

  /** @param {HTMLFormElement} form */
  function signIn(form) {
    const token = new URLSearchParams(location.hash.slice(1)).get("token");
    if (token !== null) {
      history.replaceState(null, "", location.pathname + location.search);
      /** @type {HTMLInputElement} */ (form.elements.namedItem("token")).value = token;
      form.submit();
    } else if (location.pathname !== "/sign-in") {
      // A link from another site came without the cookie, which a request from here does carry.
      void fetch("/session").then((reply) => reply.ok && location.replace(location.pathname + location.search));
    }
  }

  function start() {
    document.getElementById("theme")?.addEventListener("click", () => {
      const isDark = (root.dataset.theme ?? (prefersDark.matches ? "dark" : "light")) === "dark";
      root.dataset.theme = isDark ? "light" : "dark";
      remembered("theme", root.dataset.theme);
      void draw();
    });
    prefersDark.addEventListener("change", () => void draw());
    // Paper is light and narrow, and charts hold their own colours and width.
    let shown = root.dataset.theme;
    addEventListener("beforeprint", () => {
      shown = root.dataset.theme;
      root.dataset.theme = "light";
      drawForPaper();
    });
    addEventListener("afterprint", () => {
      if (shown) root.dataset.theme = shown;
      else delete root.dataset.theme;
      void draw();
    });
    void draw();

    const form = document.forms.namedItem("sign-in");
    if (form) {
      addEventListener("hashchange", () => signIn(form));
      signIn(form);
    }
    const live = document.getElementById("live");
    if (!live) return;
    live.addEventListener("click", () => {
      const isPaused = remembered("paused", String(remembered("paused") !== "true")) === "true";
      showState();
      if (!isPaused) void load(true);
    });
    document.addEventListener("submit", (event) => {
      const form = event.target;
      if (!(form instanceof HTMLFormElement) || !form.closest("main")) return;
      event.preventDefault();
      if (form.method === "post") void act(form, event.submitter?.textContent ?? "That");
      else void visit(new URL(`?${fieldsOf(form)}`, location.href));
    });
    document.addEventListener("click", (event) => {
      // The second half of a double click could land on the page that the first one brought.
      if (event.detail > 1 && event.target instanceof Element && event.target.closest(".action button")) event.preventDefault();
      const link = event.target instanceof Element && event.target.closest("a[href^='?']");
      if (link instanceof HTMLAnchorElement && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
        event.preventDefault();
        const pager = link.closest(".pager");
        const cardTop = pager?.closest(".card")?.getBoundingClientRect().top ?? 0;
        if (cardTop < 0) scrollBy(0, cardTop - 14);
        void visit(new URL(link.href));
      }
      const source = event.target instanceof HTMLElement && document.getElementById(event.target.dataset.copies ?? "");
      if (source instanceof HTMLTextAreaElement) {
        // The clipboard's newer interface is not there over plain HTTP.
        source.select();
        document.execCommand("copy");
      }
    });
    document.addEventListener("change", (event) => {
      if (event.target instanceof HTMLSelectElement && event.target.form?.method === "get") event.target.form.requestSubmit();
    });
    addEventListener("popstate", () => void load(true));
    showState();
    setInterval(showState, 1000);
    void keepFresh();
  }

  const theme = remembered("theme");
  if (theme) root.dataset.theme = theme;
  document.addEventListener("DOMContentLoaded", start);
})();
