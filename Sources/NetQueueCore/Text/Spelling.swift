extension String {
    /// The candidate with the smallest edit distance from this text, for a "did you mean" hint.
    package func nearest(in candidates: some Sequence<String>) -> String? {
        candidates.map { (name: $0, distance: spellingDistance(to: $0)) }.min { $0.distance < $1.distance }?.name
    }

    /// The case-insensitive Levenshtein distance to `other`. Only the first 64 bytes of this text count.
    package func spellingDistance(to other: String) -> Int {
        let left = Array(lowercased().utf8.prefix(64))
        let right = Array(other.lowercased().utf8)
        var previous = Array(0...right.count)
        for (row, leftByte) in left.enumerated() {
            var current = [row + 1]
            for (column, rightByte) in right.enumerated() {
                let substitution = previous[column] + (leftByte == rightByte ? 0 : 1)
                current.append(Swift.min(substitution, previous[column + 1] + 1, current[column] + 1))
            }
            previous = current
        }
        return previous[right.count]
    }
}
