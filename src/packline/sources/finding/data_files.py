"""Pick the data files among a folder's files, by their names."""

import re

from packline.errors import TO_THE_SOURCE, Problem, RecipeError, of_source
from packline.sources.files import ENDINGS, format_named, is_document, plain_name
from packline.storage import Place

# JSON that describes a project. In a folder of code or notes, such a file is not the data.
_PROJECT_FILE = re.compile(
    r"(package(-lock)?|npm-shrinkwrap|[jt]sconfig(\..+)?|composer|deno|bower|lerna|nx|turbo|biome|renovate|angular"
    r"|vercel|manifest|book|docs|mint|settings|appsettings(\..+)?|launch|tasks|cmakepresets|(.+[._-])?config)\.json"
)
_NOTES = (".markdown", ".mdx", ".rst", ".org", ".adoc")
_NOT_WRITTEN = (".ipynb", ".min.js", ".min.css")  # a program made these
_FEWEST_DOCUMENTS, _DOCUMENTS_PER_TABLE = 5, 3


def data_among(files: set[Place], format: str | None, folder: Place) -> set[Place]:
    """The files of the first kind that is present.

    The kinds are the given format, any format but workbooks and text, workbooks, text, and names with no
    extension. Any file could be read as text, so this order keeps notes beside the records from being read.
    """
    named = {file: format_named(file.name) for file in files}
    notes = {file for file in files if named[file] == "text" or plain_name(file.name).endswith(_NOTES)}
    code = {file for file in files - notes if is_document(file.name) and not file.name.endswith(_NOT_WRITTEN)}
    described = {file for file in files if _PROJECT_FILE.fullmatch(file.name.lower())}
    # A script or two beside many notes is more likely what made them than a part of them.
    texts = notes | code if len(code) >= len(notes) or (described and code) else notes
    if format in ("text", "paragraphs", "lines") and texts:
        return texts
    if format and (given := {file for file in files if plain_name(file.name).endswith(ENDINGS[format])}):
        return (given - described if texts else given) or given

    workbooks = {file for file in files if named[file] == "xlsx"}
    tables = {file for file in files if named[file]} - notes - workbooks - (described if texts else set())
    # Projects keep fixtures and settings in these formats too.
    may_be_parts = all(named[file] in ("json", "csv", "tsv", "xlsx") for file in tables or workbooks)
    count = len(tables or workbooks)
    if count and may_be_parts and len(texts) >= max(_FEWEST_DOCUMENTS, _DOCUMENTS_PER_TABLE * count + 1):
        first = min(tables or workbooks)
        problem = f"{folder} has {len(texts):,} files of code or text, and {count:,} like {first.name}."
        remedy = (
            *(
                "To read the first kind, add ",
                of_source("format", "text"),
                TO_THE_SOURCE,
            ),
            *(". To read the second, add ", of_source("format", named[first] or ""), "."),
        )
        raise RecipeError(Problem(problem, remedy))
    return tables or workbooks or texts or {file for file in files if "." not in plain_name(file.name)}
