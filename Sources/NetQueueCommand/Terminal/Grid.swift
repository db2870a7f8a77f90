/// Rows under headings, aligned and made to fit.
struct Grid {
    struct Column {
        let title: String
        var isNumeric = false
        /// The least that the column may be cut to. Nil keeps it whole.
        var shrinksTo: Int?
        /// When cutting is not enough, columns go, the highest number first. Zero always stays.
        var expendability = 0
        /// URLs that do not all fit lose their schemes, and then their middles.
        var holdsURLs = false
    }

    private static let gap = 2

    let columns: [Column]
    var rows: [[Line]]

    /// The heading and then the rows. A column with nothing in it is left out. Without a width nothing is cut.
    func lines(width: Int?) -> [Line] {
        if rows.isEmpty { return [] }
        let widths = widths(fitting: width ?? .max)
        let tight = widths.filter { index, width in
            columns[index].holdsURLs && rows.contains { $0[index].width > width }
        }
        return ([columns.map { Line($0.title, .faint) }] + rows).map { row in
            let cells = widths.map { index, width in
                let isTight = tight.contains { $0.index == index }
                let cell = isTight ? row[index].withoutScheme.elided(to: width) : row[index].truncated(to: width)
                return (cell: cell, room: width - cell.width, isNumeric: columns[index].isNumeric)
            }
            // Padding is owed until something follows it, so that no line ends in spaces.
            var line: Line = ""
            var owed = 0
            for (cell, room, isNumeric) in cells {
                if isNumeric { owed += room }
                if !cell.isEmpty {
                    line += .spaces(owed) + cell
                    owed = 0
                }
                owed += Self.gap + (isNumeric ? 0 : room)
            }
            return line.truncated(to: width ?? .max)
        }
    }

    private func widths(fitting limit: Int) -> [(index: Int, width: Int)] {
        var shown = columns.indices.compactMap { index -> (index: Int, width: Int)? in
            let widest = rows.map { $0[index].width }.max() ?? 0
            return widest == 0 ? nil : (index, max(widest, columns[index].title.columns))
        }
        func least(_ column: (index: Int, width: Int)) -> Int {
            min(column.width, columns[column.index].shrinksTo ?? .max)
        }
        func total(_ widths: [Int]) -> Int { widths.reduce(-Self.gap) { $0 + $1 + Self.gap } }

        while total(shown.map(least)) > limit,
            let spare = shown.map(\.index).max(by: { columns[$0].expendability < columns[$1].expendability }),
            columns[spare].expendability > 0
        {
            shown.removeAll { $0.index == spare }
        }
        while total(shown.map(\.width)) > limit,
            let loosest = shown.indices.filter({ shown[$0].width > least(shown[$0]) })
                .max(by: { shown[$0].width - least(shown[$0]) < shown[$1].width - least(shown[$1]) })
        {
            shown[loosest].width -= 1
        }
        return shown
    }
}

/// A table that arrives a page at a time and is never held whole. Its heading is repeated only if it changes.
struct PagedGrid {
    let width: Int?
    private var heading: Line?

    init(width: Int?) { self.width = width }

    var isEmpty: Bool { heading == nil }

    mutating func lines(of page: Grid) -> [Line] {
        let lines = page.lines(width: width)
        defer { heading = lines.first ?? heading }
        // A script that skips the first line must find only rows after it.
        return heading == nil || (width != nil && heading != lines.first) ? lines : Array(lines.dropFirst())
    }
}

/// Labels on the left and their values on the right. A label without values is left out.
func labelled(_ entries: [(label: String, values: [Line])], labelWidth: Int) -> [Line] {
    entries.flatMap { label, values in
        values.enumerated().map { index, value in
            (index == 0 ? Line(label, .faint) : "").padded(to: labelWidth) + value
        }
    }
}
