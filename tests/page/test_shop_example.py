from urllib.parse import urlencode

from examples import shop


def test_the_page_shows_the_matches_and_keeps_what_is_typed_as_text(db):
    items = shop.stock(db)
    assert "600 products" in shop.render(items, "")
    page = shop.render(
        items, urlencode({"q": "waterprof boo", "brand": "Bos & Beek", "order": "lowest price"})
    )
    assert "4 products" in page and "Beek <mark>waterproof</mark> hiking <mark>boots</mark>" in page
    assert "Alta <span>4</span>" in page and "Next" not in page
    page = shop.render(
        items, urlencode({"q": '"><img src=x>{0}', "start": "-1", "price": "<b>", "x": '"<img'})
    )
    assert "0 products" in page and "<img" not in page
