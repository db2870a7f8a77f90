import FoundationEssentials

/// A parser with what must hold for any input. libFuzzer and the property tests run the same ones.
struct FuzzTarget: Sendable, CustomStringConvertible {
    static let all = [
        dates, durations, targets, json, cacheControl, cookies, importLines, records, writeAheadLog, redoLog,
        redoEntries,
    ]

    let name: String
    /// Valid inputs for mutations to start from.
    let examples: @Sendable () throws -> [Data]
    /// Returns whether the parser accepted the input. It throws only when a property is broken.
    let check: @Sendable (Data) throws -> Bool

    var description: String { name }
}

extension FuzzTarget {
    init(name: String, texts: [String], check: @escaping @Sendable (String) throws -> Bool) {
        self.init(name: name, examples: { texts.map { Data($0.utf8) } }) {
            try check(String(decoding: $0, as: UTF8.self))
        }
    }
}

struct BrokenProperty: Error, CustomStringConvertible {
    let description: String
}

func require(_ holds: Bool, _ property: String) throws {
    if !holds { throw BrokenProperty(description: "it is not true that \(property)") }
}
