import NetQueueCore
import NetQueueWire

/// A table with headings whose columns are aligned, and shrunk or dropped to fit the terminal. Every listing uses it.
struct TextTable {
    struct Column {
        let title: String
        var isNumeric = false
        /// The narrowest that the column may become. Nil if it is never truncated.
        var shrinksTo: Int?
        /// If truncating is not enough, columns are dropped, the highest number first. Zero is never dropped.
        var dropOrder = 0
        /// If a URL is too wide, all lose their schemes and are then shortened in the middle.
        var holdsURLs = false
    }

    private static let gap = 2

    let columns: [Column]
    var rows: [[TextLine]]

    /// The heading and the rows. Empty columns are left out. If `width` is nil, nothing is truncated.
    func lines(width: Int?) -> [TextLine] {
        if rows.isEmpty { return [] }
        let widths = widths(fitting: width ?? .max)
        let tight = widths.filter { index, width in
            columns[index].holdsURLs && rows.contains { $0[index].width > width }
        }
        return ([columns.map { TextLine($0.title, .faint) }] + rows).map { row in
            // Padding is written only when a cell follows it, so that no line ends in spaces.
            var line: TextLine = ""
            var padding = 0
            for (index, width) in widths {
                let isTight = tight.contains { $0.index == index }
                let cell = isTight ? row[index].withoutScheme.elided(to: width) : row[index].truncated(to: width)
                let room = width - cell.width
                if columns[index].isNumeric { padding += room }
                if !cell.isEmpty {
                    line += .spaces(padding) + cell
                    padding = 0
                }
                padding += Self.gap + (columns[index].isNumeric ? 0 : room)
            }
            return line.truncated(to: width ?? .max)
        }
    }

    private func widths(fitting limit: Int) -> [(index: Int, width: Int)] {
        var shown = columns.indices.compactMap { index -> (index: Int, width: Int)? in
            let widest = rows.map { $0[index].width }.max() ?? 0
            return widest == 0 ? nil : (index, max(widest, columns[index].title.columns))
        }
        func minimum(_ column: (index: Int, width: Int)) -> Int {
            min(column.width, columns[column.index].shrinksTo ?? .max)
        }
        func total(_ widths: [Int]) -> Int { widths.reduce(-Self.gap) { $0 + $1 + Self.gap } }

        while total(shown.map(minimum)) > limit,
            let dropped = shown.map(\.index).max(by: { columns[$0].dropOrder < columns[$1].dropOrder }),
            columns[dropped].dropOrder > 0
        {
            shown.removeAll { $0.index == dropped }
        }
        while total(shown.map(\.width)) > limit,
            let loosest = shown.indices.filter({ shown[$0].width > minimum(shown[$0]) })
                .max(by: { shown[$0].width - minimum(shown[$0]) < shown[$1].width - minimum(shown[$1]) })
        {
            shown[loosest].width -= 1
        }
        return shown
    }
}

/// Prints a listing page by page, as a table or as JSON Lines, so that it is never held whole.
struct PagedListing {
    let isJSON: Bool
    let width = Output.standard.size?.columns
    var heading: TextLine?

    /// `key` names the reply's array, whose elements become the JSON Lines.
    mutating func print<Page>(_ page: DaemonClient.Reply<Page>, key: String, table: (Page) -> TextTable) throws {
        guard !isJSON else {
            for item in try JSON(parsing: page.json)[key].array ?? [] {
                try Output.standard.write(json: item.encoded())
            }
            return
        }
        let lines = table(page.value).lines(width: width)
        // Only a terminal gets a changed heading again: a script that skips line 1 expects only rows after it.
        let showsHeading = heading == nil || (width != nil && heading != lines.first)
        heading = lines.first ?? heading
        try Output.standard.print(showsHeading ? lines : Array(lines.dropFirst()))
    }

    func noteIfEmpty(_ notice: TextLine) { if !isJSON, heading == nil { Output.error.note(notice) } }
}

/// Labels on the left and their values on the right. A label without values is left out.
func labelled(_ entries: [(label: String, values: [TextLine])], labelWidth: Int) -> [TextLine] {
    entries.flatMap { label, values in
        values.enumerated().map { index, value in
            (index == 0 ? TextLine(label, .faint) : "").padded(to: labelWidth) + value
        }
    }
}
