"""A report as a browser would parse it."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.images, self.text = set(), [], {}, ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self.addresses += [attributes[name] for name in ("src", "href") if name in attributes]
        if tag == "img":
            self.images[attributes["alt"]] = base64.b64decode(attributes["src"].partition(",")[2])

    def handle_data(self, data):
        self.text += data

    def words(self, description):
        """The pieces of text in the chart whose description starts so."""
        (svg,) = (content for alt, content in self.images.items() if alt.startswith(description))
        return [element.text for element in ElementTree.fromstring(svg).findall(".//{*}text")]
