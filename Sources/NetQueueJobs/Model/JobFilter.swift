import NetQueueCore

/// Selects jobs. An empty filter selects them all.
package struct JobFilter: Equatable, Sendable {
    /// Any of these; none means any state.
    package var states: Set<JobState> = []
    package var reason: EndReason?
    package var lane: String?
    /// An origin, or an upstream's name.
    package var destination: String?
    package var group: String?
    /// The name of the credential that they are sent with. Its flag is `--identity`, since a retry has `--credential`.
    package var credential: String?
    /// Jobs whose label starts with this.
    package var label: String?

    package init() {}

    /// The names that ``set(_:to:)`` takes, which are the filters' flags and query parameters.
    package static let names = ["state", "reason", "lane", "destination", "group", "identity", "label"]

    package var isEmpty: Bool { self == JobFilter() }

    /// The filters that are set, by name.
    package var settings: [(name: String, text: String)] {
        let state =
            states.isEmpty ? nil : JobState.allCases.filter(states.contains).map(\.rawValue).joined(separator: ",")
        return zip(Self.names, [state, reason?.rawValue, lane, destination, group, credential, label])
            .compactMap { name, text in text.map { (name, $0) } }
    }

    /// Sets a filter by name. States are separated by commas, and add up.
    package mutating func set(_ name: String, to text: String) throws {
        switch name {
        case "state": for word in text.fields(separatedBy: ",") { states.insert(try JobState(word: word, name)) }
        case "reason": reason = try EndReason(word: text, name)
        case "lane": lane = text
        case "destination": destination = text
        case "group": group = text
        case "identity": credential = text
        case "label": label = text
        default: throw InputError("\(name.quoted) is not a filter; did you mean \(name.nearest(in: Self.names) ?? "")?")
        }
    }
}

extension RawRepresentable<String> where Self: CaseIterable {
    /// Reads one of the cases, in any case. An error says that the word is not a `kind`, and lists them.
    package init(word: String, _ kind: String) throws(InputError) {
        guard let value = Self(rawValue: word.trimmed.lowercased()) else {
            let choices = Self.allCases.map(\.rawValue).joined(separator: ", ")
            throw InputError("\(word.quoted) is not a \(kind); use one of \(choices)")
        }
        self = value
    }
}
