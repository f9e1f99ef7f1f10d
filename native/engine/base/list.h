// An intrusive doubly linked list: nothing is allocated, and a node leaves when it is destroyed.
#pragma once

namespace verbway {

template <typename T> class List;

template <typename T> class ListNode {
public:
    explicit ListNode(T *owner) : owner_(owner) {}
    ListNode(const ListNode &) = delete;
    ListNode &operator=(const ListNode &) = delete;
    ~ListNode() { unlink(); }

    [[nodiscard]] bool linked() const { return next_ != this; }
    void unlink() {
        previous_->next_ = next_;
        next_->previous_ = previous_;
        previous_ = next_ = this;
    }

private:
    friend class List<T>;
    T *owner_;
    ListNode *previous_ = this;
    ListNode *next_ = this;
};

template <typename T> class List {
public:
    List() = default;
    List(const List &) = delete;
    List &operator=(const List &) = delete;
    ~List() {
        while (pop_front() != nullptr) {
        }
    }

    [[nodiscard]] bool empty() const { return !head_.linked(); }
    // Null when empty.
    [[nodiscard]] T *front() const { return head_.next_->owner_; }

    // Takes the node from the list that it was on, if any.
    void push_back(ListNode<T> &node) {
        node.unlink();
        node.previous_ = head_.previous_;
        node.next_ = &head_;
        head_.previous_->next_ = &node;
        head_.previous_ = &node;
    }

    T *pop_front() {
        T *first = front();
        head_.next_->unlink();
        return first;
    }

    // `visit` may unlink the item that it is given, and no other.
    template <typename Visit> void for_each(Visit visit) {
        for (ListNode<T> *node = head_.next_; node != &head_;) {
            ListNode<T> *next = node->next_;
            visit(*node->owner_);
            node = next;
        }
    }

private:
    ListNode<T> head_{nullptr};
};

} // namespace verbway
