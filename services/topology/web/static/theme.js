// Light or dark: the system's choice, unless the reader has made one.

import { element } from "./dom.js";

const key = "isoline-theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const button = element("theme", HTMLButtonElement);

const isDark = () => (localStorage.getItem(key) ?? (system.matches ? "dark" : "light")) === "dark";

/** @param {() => void} changed */
export function startTheme(changed) {
  const apply = () => {
    document.documentElement.style.colorScheme = isDark() ? "dark" : "light";
    button.ariaPressed = String(isDark());
    changed();
  };
  button.addEventListener("click", () => {
    if (isDark() === system.matches) localStorage.setItem(key, isDark() ? "light" : "dark");
    else localStorage.removeItem(key);
    apply();
  });
  system.addEventListener("change", apply);
  apply();
}
