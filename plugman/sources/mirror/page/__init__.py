"""A mirror's `index.html`: one file that shows people what the mirror holds.

`listings.py` finds the plugins, `render.py` puts them into `page.html` as JSON, and `page.js`
shows them. The page follows from the mirror's records alone.
"""
