import FoundationEssentials
import NetQueueCore

/// A value that any ``Storage`` can keep, as JSON.
///
///     struct Account: Storable {
///         let label: String
///         var token: String
///     }
///
///     try await storage.store(Account(label: "ada", token: token))
///     let account = try await storage.item(Account.self, labelled: "ada")
public protocol Storable: Codable, Sendable {
    /// The namespace of this type's items. It defaults to the type's name, so set it before renaming the type.
    static var collection: String { get }
    /// Identifies this item among those of its type.
    var label: String { get }
}

extension Storable {
    /// The type's name, after those of the types that it is nested in, as `Todo.Add`.
    public static var collection: String { String(storedNameOf: Self.self) }

    /// The 1 is the version of this key layout.
    fileprivate static var keyPrefix: String { "item1/\(collection.utf8.percentEncoded())/" }
}

extension Storage {
    /// Keeps an item durably, in place of any of its type with the same label.
    public func store<Item: Storable>(_ item: Item) async throws {
        try await write(JSONEncoder().encode(item), for: Item.keyPrefix + item.label)
    }

    /// The item with a label, or nil if there is none.
    public func item<Item: Storable>(_ type: Item.Type, labelled label: String) async throws -> Item? {
        try await read(Item.keyPrefix + label).map { try JSONDecoder().decode(type, from: $0) }
    }

    /// Every item of a type, in the order of their labels.
    public func items<Item: Storable>(_ type: Item.Type) async throws -> [Item] {
        var items: [Item] = []
        for key in try await entries(withPrefix: Item.keyPrefix).map(\.key).sorted() {
            if let data = try await read(key) { items.append(try JSONDecoder().decode(type, from: data)) }
        }
        return items
    }

    /// Removes the item with a label, if there is one.
    public func remove<Item: Storable>(_ type: Item.Type, labelled label: String) async throws {
        try await remove(Item.keyPrefix + label)
    }
}
