// On a file:// page, a browser ignores the `download` attribute and opens a PDF or SVG. So the build
// writes a script beside each such file, which passes the file's bytes to saveFile.

/** Make the browser download `base64Contents`, decoded, as a file named `fileName`. */
function saveFile(fileName, base64Contents) {
  const bytes = Uint8Array.from(atob(base64Contents), (character) => character.charCodeAt(0));
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([bytes]));
  link.download = fileName;
  link.click();
}

/** If `clickEvent` is on a download link to a local PDF or SVG, load that file's script instead. */
function interceptFigureDownload(clickEvent) {
  const link = clickEvent.target.closest("a[download]");
  const isLocalFigure = link?.protocol === "file:" && /\.(pdf|svg)$/.test(link.pathname);
  if (!isLocalFigure) return;
  clickEvent.preventDefault();
  const script = document.createElement("script");
  script.src = `${link.href}.js`;
  document.head.append(script);
}

document.addEventListener("click", interceptFigureDownload);
