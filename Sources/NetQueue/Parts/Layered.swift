/// Named values in order. Within one block a name may repeat; a nearer block replaces what it inherited.
struct Layered<Name: Equatable & Sendable, Value: Sendable>: Sendable {
    private(set) var entries: [(name: Name, value: Value)] = []
    private var inherited = 0

    mutating func endLayer() { inherited = entries.count }

    mutating func add(_ value: Value?, named name: Name) {
        while let index = entries[..<inherited].firstIndex(where: { $0.name == name }) {
            entries.remove(at: index)
            inherited -= 1
        }
        if let value { entries.append((name, value)) }
    }
}
