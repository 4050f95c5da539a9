from ..stubs.bookstore_pb2 import Book, Books

BOOKS = {
    book.id: book
    for book in (
        Book(id="dracula", title="Dracula", price_cents=899),
        Book(id="emma", title="Emma", price_cents=799),
        Book(id="frankenstein", title="Frankenstein", price_cents=849),
        Book(id="middlemarch", title="Middlemarch", price_cents=1299),
        Book(id="moby-dick", title="Moby-Dick", price_cents=1199),
    )
}

BESTSELLERS = Books(books=[BOOKS["emma"], BOOKS["dracula"], BOOKS["frankenstein"]])
