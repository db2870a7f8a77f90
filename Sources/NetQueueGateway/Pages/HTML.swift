import FoundationEssentials
import NetQueueCore
import NetQueueSystem

/// Markup. Only a literal is taken as markup, and text that is put into one is escaped.
struct HTML: ExpressibleByStringInterpolation {
    struct StringInterpolation: StringInterpolationProtocol {
        fileprivate var markup = ""

        init(literalCapacity: Int, interpolationCount: Int) { markup.reserveCapacity(literalCapacity) }

        mutating func appendLiteral(_ literal: StaticString) { markup += literal.description }

        mutating func appendInterpolation(_ html: HTML?) { markup += html?.markup ?? "" }

        mutating func appendInterpolation(each parts: [HTML]) { for part in parts { markup += part.markup } }

        /// Safe between tags, and in an attribute's value within quotes.
        mutating func appendInterpolation(text: String) {
            for scalar in text.printable.unicodeScalars {
                markup += "&<>\"'".unicodeScalars.contains(scalar) ? "&#\(scalar.value);" : String(scalar)
            }
        }
    }

    let markup: String

    init(stringLiteral: StaticString) { markup = stringLiteral.description }

    init(stringInterpolation: StringInterpolation) { markup = stringInterpolation.markup }
}

/// One of the gateway's own pages. It holds its style and script, so that it needs no other request.
struct Page {
    var title: String
    var body: HTML
    var script: HTML = ""

    func response(status: Int) -> RawResponse {
        let nonce = SecureRandom.bytes(12).hex
        let document: HTML = """
            <!doctype html>
            <html lang="en">
            <head>
            <meta charset="utf-8">
            <meta name="viewport" content="width=device-width, initial-scale=1">
            <link rel="icon" href="data:,">
            <title>\(text: title)</title>
            <style nonce="\(text: nonce)">\(Self.style)</style>
            </head>
            <body>
            \(body)
            <script nonce="\(text: nonce)">\(script)</script>
            </body>
            </html>

            """
        var response = RawResponse(html: Data(document.markup.utf8), status: status)
        response.headers["Content-Security-Policy"] =
            "default-src 'none'; style-src 'nonce-\(nonce)'; script-src 'nonce-\(nonce)'; connect-src 'self'; "
            + "img-src data:; base-uri 'none'; form-action 'none'"
        return response
    }

    private static let style: HTML = """
        :root { color-scheme: light dark; --page: #f4f5f7; --card: #fff; --text: #1b1f27; --faint: #59616f;
          --line: #d9dde3; --action: #1d5bd6; --on-action: #fff; --good: #17753f; --wait: #935a00; --bad: #b8261c }
        @media (prefers-color-scheme: dark) { :root { --page: #14171c; --card: #1e222a; --text: #e9ebef;
          --faint: #a0a8b6; --line: #363c48; --action: #86aefc; --on-action: #10141b; --good: #62ce8e; --wait: #edb44f;
          --bad: #ff8d83 } }
        * { box-sizing: border-box }
        [hidden] { display: none !important }
        body { max-width: 46rem; margin: 0 auto; padding: clamp(1.25rem, 5vw, 3rem) 1rem; background: var(--page);
          color: var(--text); font: 1.0625rem/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
        h1 { display: flex; align-items: center; gap: .6rem; margin: 0; font-size: 1.75rem; line-height: 1.2 }
        h1::before { content: ""; flex: none; width: .6em; height: .6em; border-radius: 50%; background: var(--tone) }
        h2 { margin: 2rem 0 .6rem; font-size: 1.125rem }
        p { margin: .4rem 0 0 }
        ul { margin: 0; padding: 0; list-style: none }
        .good { --tone: var(--good) } .wait { --tone: var(--wait) } .bad { --tone: var(--bad) }
        .faint { color: var(--faint); font-size: .9375rem }
        .warning { color: var(--wait); font-size: .9375rem; font-weight: 600 }
        .card { border: 1px solid var(--line); border-radius: .75rem; background: var(--card) }
        .notice { max-width: 30rem; margin: 12vh auto 0; padding: 1.75rem }
        .notice h1 { margin-bottom: .8rem }
        .notice .actions, form .actions { margin-top: 1.4rem }
        li { display: flex; flex-wrap: wrap; align-items: center; gap: .6rem 1rem; padding: .85rem 1rem }
        li + li { border-top: 1px solid var(--line) }
        li > :first-child { flex: 1 1 11rem; min-width: 0 }
        li p { margin-top: .15rem }
        li time { margin-left: .4rem; white-space: nowrap }
        .reason { color: var(--bad) }
        .reason::first-letter, p.faint::first-letter { text-transform: uppercase }
        samp { display: block; margin: .35rem 0; padding: .4rem .6rem; border-radius: .4rem; background: var(--page);
          font: .8125rem/1.4 ui-monospace, monospace }
        .actions { display: flex; flex-wrap: wrap; gap: .5rem }
        button, .actions a, input { min-height: 2.75rem; padding: .55rem 1.1rem; border: 1px solid var(--line);
          border-radius: .5rem; background: var(--card); color: inherit; font: inherit; text-decoration: none }
        button { cursor: pointer }
        input { flex: 1 1 10rem; min-width: 0 }
        .actions .primary { border-color: var(--action); background: var(--action); color: var(--on-action) }
        .empty, form, #error { padding: 1rem }
        form, nav, #error, header + .empty { margin-top: 1.5rem }
        #error { color: var(--bad) }
        """
}

extension RawResponse {
    init(html: Data, status: Int) {
        let headers: Headers = [.contentType: "text/html; charset=utf-8", .cacheControl: "no-store"]
        self.init(status: status, headers: headers, body: RawBody(html))
    }
}
