extension String {
    /// The candidate that this is most likely a misspelling of.
    package func nearest(in candidates: some Sequence<String>) -> String? {
        let typed = Array(lowercased().utf8.prefix(64))
        return candidates.map { (name: $0, distance: editDistance(typed, Array($0.lowercased().utf8))) }
            .min { $0.distance < $1.distance }?.name
    }

    /// How many letters must be added, dropped or changed to get `other`, whatever their case.
    package func spellingDistance(to other: String) -> Int {
        editDistance(Array(lowercased().utf8.prefix(64)), Array(other.lowercased().utf8))
    }
}

private func editDistance(_ left: [UInt8], _ right: [UInt8]) -> Int {
    var previous = Array(0...right.count)
    for (row, leftByte) in left.enumerated() {
        var current = [row + 1]
        for (column, rightByte) in right.enumerated() {
            let substitution = previous[column] + (leftByte == rightByte ? 0 : 1)
            current.append(min(substitution, previous[column + 1] + 1, current[column] + 1))
        }
        previous = current
    }
    return previous[right.count]
}
