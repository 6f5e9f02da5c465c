"""A report's text, read without a browser."""

from html.parser import HTMLParser

from dspy_cevolve.report import write_report

VOID = {"meta", "link", "br", "img", "input", "base"}


class Element:
    def __init__(self, tag, attributes):
        self.tag, self.attributes, self.children = tag, dict(attributes), []

    def walk(self):
        yield self
        for child in self.children:
            if isinstance(child, Element):
                yield from child.walk()

    def all(self, tag):
        return [element for element in self.walk() if element.tag == tag]

    def having(self, attribute, value):
        return [element for element in self.walk() if element.attributes.get(attribute) == value]

    def get(self, name):
        return next((element for element in self.walk() if element.attributes.get("id") == name), None)

    def __getitem__(self, name):
        return self.get(name).text

    @property
    def raw(self):
        return "".join(child if isinstance(child, str) else child.raw for child in self.children)

    @property
    def text(self):
        return " ".join(self.raw.split())

    @property
    def rows(self):
        rows = [row for part in self.walk() if part.tag in ("tbody", "tfoot") for row in part.all("tr")]
        return [[cell.text for cell in row.children if isinstance(cell, Element)] for row in rows]


class Reader(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, tag, attributes):
        element = Element(tag, attributes)
        self.open[-1].children.append(element)
        if tag not in VOID:
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parse(html):
    reader = Reader()
    reader.feed(html)
    (root,) = reader.open
    return root


def read_report(run, folder, **options):
    return parse(write_report(run, folder / "report.html", **options).read_text(encoding="utf-8"))


def cells(row, precision=None):
    """By column, the texts of a row that are shown once that precision is chosen."""
    shown = [cell for cell in row.all("td") if cell.attributes.get("data-precision", str(precision)) == str(precision)]
    return {cell.attributes.get("data-label"): cell.text for cell in shown}
